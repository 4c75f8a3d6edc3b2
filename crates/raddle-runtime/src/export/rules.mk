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

OBJECTS = interface.o kernels.o
LDLIBS += -lm
ifneq ($(THREADS),0)
OBJECTS += threads.o
LDLIBS += -pthread
endif

all: lib@name@.a run

lib@name@.a: $(OBJECTS)
	$(RM) $@@
	$(AR) rcs $@@ $(OBJECTS)

run: run.o lib@name@.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@@ run.o lib@name@.a $(LDLIBS)

kernels.o: kernels.c
	$(CC) $(CFLAGS) $(KERNEL_FLAGS) -x c -c kernels.c

%.o: %.c @name@.h
	$(CC) $(CFLAGS) -fPIC -DTHREADS=$(THREADS) -x c -c $<

clean:
	$(RM) *.o lib@name@.a run

.PHONY: all clean
.DELETE_ON_ERROR:
