# @mark@. @name@.h says how to call the program.
#
#   make              lib@name@.a, and ./run IN_DIR OUT_DIR
#   make THREADS=0    the same with no use of POSIX threads
#   make THREADS=0 CFLAGS="-O2 -ffreestanding" lib@name@.a    for a machine with no system
#
# Run `make clean` after changing a setting.

ifeq ($(origin CC),default)
CC = @compiler@
LDFLAGS ?= @linking@
endif
CFLAGS ?= @optimised@
THREADS ?= 1
# The instruction set, and the arithmetic as it was generated.
KERNEL_FLAGS = @flags@

OBJECTS = raddle-interface.o raddle-kernels.o
LDLIBS += -lm
ifneq ($(THREADS),0)
OBJECTS += raddle-threads.o
LDLIBS += -pthread
endif

@guard@
all: lib@name@.a run

lib@name@.a: $(OBJECTS)
	@@$(call GUARD,$@@,model_kernels)
	$(RM) $@@
	$(AR) rcs $@@ $(OBJECTS)

run: raddle-run.o lib@name@.a
	@@$(call GUARD,$@@,$(RUN_TEXT))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@@ raddle-run.o lib@name@.a $(LDLIBS)

raddle-kernels.o: kernels.c
	$(CC) $(CFLAGS) $(KERNEL_FLAGS) -x c -c $< -o $@@

raddle-%.o: %.c @name@.h
	$(CC) $(CFLAGS) -fPIC -DTHREADS=$(THREADS) -x c -c $< -o $@@

clean:
	$(RM) $(patsubst %,raddle-%.o,interface kernels threads run)
	@@! $(call IS_OURS,lib@name@.a,model_kernels) || $(RM) lib@name@.a
	@@! $(call IS_OURS,run,$(RUN_TEXT)) || $(RM) run

.PHONY: all clean
.DELETE_ON_ERROR:
