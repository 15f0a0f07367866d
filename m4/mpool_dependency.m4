# MPOOL_DEPENDENCY(NAME, WHAT, PROBE, MISSING)
# Adds --with-NAME[=PREFIX] and the conditional HAVE_NAME. PROBE runs with NAME_CPPFLAGS and
# NAME_LDFLAGS in force and sets have_NAME=yes. --with-NAME makes its absence an error.
AC_DEFUN([MPOOL_DEPENDENCY], [
m4_pushdef([UPPER], m4_toupper([$1]))
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=PREFIX@:>@], [$2 (default: if found)])],
    [], [with_$1=auto])
have_$1=no
AS_CASE([$with_$1], [yes|no|auto], [],
    [UPPER[]_CPPFLAGS="-isystem $with_$1/include"
     UPPER[]_LDFLAGS="-L$with_$1/lib -Wl,-rpath,$with_$1/lib"])
AS_IF([test "$with_$1" != no], [
    mpool_saved_CPPFLAGS=$CPPFLAGS mpool_saved_LDFLAGS=$LDFLAGS mpool_saved_LIBS=$LIBS
    CPPFLAGS="$CPPFLAGS $UPPER[]_CPPFLAGS" LDFLAGS="$LDFLAGS $UPPER[]_LDFLAGS"
    $3
    CPPFLAGS=$mpool_saved_CPPFLAGS LDFLAGS=$mpool_saved_LDFLAGS LIBS=$mpool_saved_LIBS])
AS_IF([test "$have_$1" = yes], [MPOOL_SUMMARY([$2], [yes])],
    [test "$with_$1" = no], [MPOOL_SUMMARY([$2], [no: --without-$1])],
    [test "$with_$1" = auto], [MPOOL_SUMMARY([$2], [no: $4])],
    [AC_MSG_ERROR([--with-$1 was given, but $4])])
AC_SUBST(UPPER[_CPPFLAGS])
AC_SUBST(UPPER[_LDFLAGS])
AC_SUBST([have_$1])
AS_IF([test "$have_$1" = yes], [mpool_found=1], [mpool_found=0])
AC_DEFINE_UNQUOTED([HAVE_]UPPER, [$mpool_found], [$2])
AM_CONDITIONAL([HAVE_]UPPER, [test "$have_$1" = yes])
m4_popdef([UPPER])
])

# MPOOL_SUMMARY(WHAT, ANSWER): a row of the table that ends configure's output.
AC_DEFUN([MPOOL_SUMMARY], [mpool_summary="$mpool_summary
$(printf '  %-30s %s' "$1" "$2")"])

# MPOOL_WRAPPER_FLAGS(WRAPPER, VARIABLE): what a compiler wrapper such as mpicc adds, as
# VARIABLE_CPPFLAGS and VARIABLE_LIBS. Open MPI's and MPICH's both take -show.
AC_DEFUN([MPOOL_WRAPPER_FLAGS], [
for word in $("$1" -show 2>/dev/null); do
    AS_CASE([$word],
        [-I*], [$2_CPPFLAGS="$$2_CPPFLAGS -isystem $(echo "$word" | cut -c3-)"],
        [-D*], [$2_CPPFLAGS="$$2_CPPFLAGS $word"],
        [-L*|-l*|-Wl,*|-pthread], [$2_LIBS="$$2_LIBS $word"])
done
CPPFLAGS="$CPPFLAGS $$2_CPPFLAGS" LIBS="$$2_LIBS $LIBS"
AC_SUBST([$2_LIBS])
])
