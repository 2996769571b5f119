# Each file in mk/ adds one folder to these lists.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/src -isystem generated \
	$(LIBBPF_CFLAGS) $(LIBELF_CFLAGS) $(JSON_C_CFLAGS) $(ZLIB_CFLAGS) $(NCURSES_CFLAGS) \
	$(LIBEVENT_CFLAGS)
AM_CFLAGS = -std=c11 -pthread $(WARNINGS)
LDADD = libggmltop.a $(LIBBPF_LIBS) $(LIBELF_LIBS) $(NCURSES_LIBS) $(JSON_C_LIBS) $(ZLIB_LIBS) \
	$(LIBEVENT_LIBS) -liberty -lm
ARFLAGS = cr

bin_PROGRAMS = ggmltop
ggmltop_SOURCES = src/main.c

# Everything but main(), so that the tests can link it too.
noinst_LIBRARIES = libggmltop.a
libggmltop_a_SOURCES =

BUILT_SOURCES =
CLEANFILES =
UNITS =
EXTRA_DIST = LICENSE NEWS README.md docs scripts .ci .clang-format .clang-tidy

include mk/app.am
include mk/trial.am
include mk/load.am
include mk/tui.am
include mk/output.am
include mk/view.am
include mk/findings.am
include mk/source.am
include mk/history.am
include mk/recording.am
include mk/measure.am
include mk/inject.am
include mk/launch.am
include mk/sensors.am
include mk/target.am
include mk/graph.am
include mk/hook.am
include mk/bpf.am
include mk/model.am
include mk/util.am
include mk/static.am
include mk/service.am
include mk/tests.am

dist_man_MANS = man/ggmltop.1

# bash-completion finds a command's file by its name.
COMPLETIONS = $(DESTDIR)$(datadir)/bash-completion/completions
EXTRA_DIST += completion/ggmltop.bash debian
install-data-local:
	$(MKDIR_P) "$(COMPLETIONS)"
	$(INSTALL_DATA) $(srcdir)/completion/ggmltop.bash "$(COMPLETIONS)/ggmltop"
uninstall-local:
	rm -f "$(COMPLETIONS)/ggmltop"

# The test folder goes in whole, less anything that a build in the source tree has left there.
dist-hook:
	cd $(srcdir) && tar cf - --exclude=bin --exclude='*.o' --exclude=.deps --exclude=.dirstamp \
		tests | (cd $(abs_builddir) && cd $(distdir) && tar xf - --skip-old-files)
