AC_INIT([ggmltop], [0.1.0])
AC_CONFIG_SRCDIR([src/app/options.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED

AS_CASE([$host_cpu],
    [x86_64], [BPF_ARCH=x86],
    [aarch64], [BPF_ARCH=arm64],
    [AC_MSG_ERROR([ggmltop runs on x86-64 and arm64, not on $host_cpu])])
AC_SUBST([BPF_ARCH])

dnl Gather everything that is missing, so that one apt-get command mends it all.
missing=
AC_ARG_VAR([CLANG], [the compiler for the BPF programs])
AC_ARG_VAR([BPFTOOL], [the program that makes the BPF skeleton])
AC_PATH_PROG([CLANG], [clang])
AS_IF([test -z "$CLANG"], [missing="$missing clang"])
dnl Ubuntu's bpftool is a wrapper that fails unless the running kernel's own tools are installed.
AC_CACHE_CHECK([for a working bpftool], [ac_cv_path_BPFTOOL],
    [AC_PATH_PROGS_FEATURE_CHECK([BPFTOOL], [bpftool],
        [AS_IF(["$ac_path_BPFTOOL" version >/dev/null 2>&1],
            [ac_cv_path_BPFTOOL=$ac_path_BPFTOOL ac_path_BPFTOOL_found=:])],
        [ac_cv_path_BPFTOOL=no],
        [$PATH:/usr/sbin:/sbin:$(printf '%s:' /usr/lib/linux-tools/*)])])
BPFTOOL=$ac_cv_path_BPFTOOL
AS_IF([test "$BPFTOOL" = no], [missing="$missing bpftool"])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: apt-get install pkg-config])])
PKG_PROG_PKG_CONFIG
PKG_CHECK_MODULES([LIBBPF], [libbpf >= 1.1], [], [missing="$missing libbpf-dev"])
PKG_CHECK_MODULES([LIBELF], [libelf], [], [missing="$missing libelf-dev"])
PKG_CHECK_MODULES([NCURSES], [ncursesw], [], [missing="$missing libncurses-dev"])
PKG_CHECK_MODULES([JSON_C], [json-c], [], [missing="$missing libjson-c-dev"])
PKG_CHECK_MODULES([LIBEVENT], [libevent_extra >= 2.1.12 libevent_core], [],
    [missing="$missing libevent-dev"])
PKG_CHECK_MODULES([ZLIB], [zlib], [], [missing="$missing zlib1g-dev"])
AC_CHECK_LIB([iberty], [cplus_demangle_v3_callback], [:], [missing="$missing libiberty-dev"])
AC_CHECK_HEADER([vulkan/vulkan_core.h], [], [missing="$missing libvulkan-dev"])
AS_IF([test -n "$missing"],
    [AC_MSG_ERROR([packages are missing. On Debian or Ubuntu: apt-get install$missing])])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_CONFIG_HEADERS([config.h])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
