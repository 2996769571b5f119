# The files in mk/ each add one area of the product to these lists.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/src -isystem generated \
	$(LIBBPF_CFLAGS) $(LIBELF_CFLAGS) $(JSON_C_CFLAGS) $(ZLIB_CFLAGS) $(NCURSES_CFLAGS)
AM_CFLAGS = -std=c11 -pthread $(WARNINGS)
LDADD = libggmltop.a $(LIBBPF_LIBS) $(LIBELF_LIBS) $(NCURSES_LIBS) $(JSON_C_LIBS) $(ZLIB_LIBS) \
	-liberty -lm
ARFLAGS = cr

bin_PROGRAMS = ggmltop
ggmltop_SOURCES = src/main.c

# Everything but main(), so that the tests can link it too.
noinst_LIBRARIES = libggmltop.a
libggmltop_a_SOURCES =

BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md docs scripts .ci .clang-format .clang-tidy

# `make check` builds and runs the units. It also builds the programs that the bats suites use.
check_PROGRAMS =
UNITS =
UNIT_LIBS = $(LDADD) $(CMOCKA_LIBS)
if HAVE_CMOCKA
check_PROGRAMS += $(UNITS)
TESTS = $(UNITS)
endif

include mk/measuring.am
include mk/showing.am
include mk/recording.am
include mk/findings.am
include mk/devices.am
include mk/testing.am

# The test folder goes in whole, less anything that a build in the source tree has left there.
dist-hook:
	cd $(srcdir) && tar cf - --exclude=bin --exclude='*.o' --exclude=.deps --exclude=.dirstamp \
		tests | (cd $(abs_builddir) && cd $(distdir) && tar xf - --skip-old-files)
