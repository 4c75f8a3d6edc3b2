# A file is replaced or removed only if it holds a text that one made here would.
RUN_TEXT = this is not a .npy file; write it with numpy.save
IS_OURS = { test -f $1 && grep -qF '$2' $1; }
GUARD = test ! -e $1 -a ! -L $1 || $(IS_OURS) \
	|| { echo "error: $1 was not made by this Makefile, and so is kept; move it away" >&2; false; }
