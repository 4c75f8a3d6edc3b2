/* For machine code. A kernel in C sets the mode itself. */
void raddle_call_flushing(void (*kernel)(const raddle_call *), const raddle_call *call) {
  RADDLE_CALL_FLUSHING(kernel, call);
}
