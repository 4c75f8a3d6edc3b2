#
#   make                            compiles for the SDK's simulator
#   make FABRIC=$whole$             compiles for a whole wafer
#   cs_python run.py IN_DIR OUT_DIR [--cmaddr ADDRESS]
#   python run.py IN_DIR OUT_DIR --appliance     compiles and runs on a cluster

CSLC ?= cslc
FABRIC ?= $fabric$
CHANNELS ?= $channels$

out: layout.csl element.csl link.csl vectors.csl
	@test ! -e out || test -e out/out.json \
	|| { echo "error: out was not made by cslc, and so is kept; move it away" >&2; false; }
	$$(CSLC) --arch=$arch$ layout.csl --fabric-dims=$$(FABRIC) --fabric-offsets=4,1 --memcpy --channels=$$(CHANNELS) -o out
