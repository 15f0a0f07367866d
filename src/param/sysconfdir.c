#include "param/settings.h"

const char mpool_sysconfdir[] = MPOOL_SYSCONFDIR;
