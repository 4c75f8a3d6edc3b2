
/* The integer functions of every target. */
RADDLE_INLINE i64 raddle_signed_quotient(i64 a, i64 b) { return b == -1 ? (i64)(0 - (u64)a) : b ? a / b : 0; }
RADDLE_INLINE i64 raddle_signed_remainder(i64 a, i64 b) { return b && b != -1 ? a % b : 0; }
RADDLE_INLINE u64 raddle_unsigned_quotient(u64 a, u64 b) { return b ? a / b : 0; }
RADDLE_INLINE u64 raddle_unsigned_remainder(u64 a, u64 b) { return b ? a % b : 0; }
