/* What the bridge owes to the standard. Usage: standard PART, on two ranks */
#include "../support/require.h"

#include <mpi.h>
#include <mpool/mpool.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1 << 20)

static MPI_Comm comm;
static int rank, ranks;

static MPI_Info info_of(const char *key, const char *value)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

static void require_own_part(MPI_Win window, void *base, MPI_Aint size)
{
    MPI_Aint found = 0;
    int unit = 0;
    void *part = NULL;
    REQUIRE(MPI_Win_shared_query(window, rank, &found, &unit, &part) == MPI_SUCCESS);
    REQUIRE(part == base && found >= size && unit == 4);
    REQUIRE(MPI_Win_shared_query(window, (rank + 1) % ranks, &found, &unit, &part) == MPI_SUCCESS);
}

static void use_aligned_windows(void)
{
    for (int i = 0; i < 2; i++) {
        MPI_Info info = info_of("mpi_minimum_memory_alignment", i ? "4194304" : "4");
        char *base = NULL;
        MPI_Win window;
        MPI_Win_allocate(1000 + rank, 4, info, comm, &base, &window);
        REQUIRE((uintptr_t)base % (i ? 4 * MIB : 4) == 0);
        require_own_part(window, base, 1000);
        MPI_Win_free(&window);
        MPI_Info_free(&info);
    }
}

/* A placed range is in the pool, and yet no block of it. */
static void use_placed_windows(void)
{
    char *base = NULL;
    MPI_Win window;
    for (int alone = 0; alone < 2; alone++) {
        MPI_Win_allocate(MIB, 4, MPI_INFO_NULL, alone ? MPI_COMM_SELF : comm, &base, &window);
        REQUIRE(mpool_find(base) && mpool_find(base + MIB - 1) && !mpool_usable_size(base));
        if (!alone)
            require_own_part(window, base, MIB);
        MPI_Win_free(&window);
        REQUIRE(!mpool_find(base + MIB / 2));
    }
    MPI_Win_allocate_shared(MIB + 4, 4, MPI_INFO_NULL, comm, &base, &window);
    REQUIRE(mpool_find(base + MIB / 2));
    MPI_Win_fence(0, window);
    base[0] = (char)(rank + 1);
    MPI_Win_fence(0, window);
    REQUIRE(base[rank ? -MIB - 4 : MIB + 4] == 2 - rank);
    MPI_Win_free(&window);

    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Info info = info_of("mpool_hints", rank ? "size=1M" : "size=4M");
    REQUIRE(class_of(MPI_Win_allocate_shared(2 * MIB, 4, info, comm, &base, &window)) ==
            MPI_ERR_NO_MEM);
    MPI_Info_free(&info);
}

static void use_created_windows(void)
{
    char *base = NULL;
    MPI_Win window;
    MPI_Info info = info_of("mpool_hints", rank ? "type=pmem,dir=/tmp" : "size=4M");
    for (int i = 0; i < 2; i++) {
        MPI_Win_allocate(MIB, 4, info, comm, &base, &window);
        REQUIRE(mpool_usable_size(base) >= MIB);
        require_own_part(window, base, MIB);
        MPI_Win_free(&window);
    }
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    REQUIRE(class_of(MPI_Win_allocate_shared(MIB, 4, info, comm, &base, &window)) ==
            MPI_ERR_RMA_SHARED);
    MPI_Info_set(info, "mpool_hints", "type=pmem,dir=/tmp,fallback=yes");
    REQUIRE(MPI_Win_allocate_shared(MIB, 4, info, comm, &base, &window) == MPI_SUCCESS);
    MPI_Win_free(&window);
    MPI_Info_free(&info);
}

/* A library's windows of both flavors share this. Its attribute is another window, or NULL. */
static int free_own_memory(MPI_Win window, int key, void *inner, void *deleted)
{
    (void)key;
    int *flavor = NULL;
    void *base = NULL;
    int found = 0;
    if (inner)
        MPI_Win_free(inner);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    MPI_Win_get_attr(window, MPI_WIN_BASE, &base, &found);
    if (*flavor == MPI_WIN_FLAVOR_CREATE)
        free(base);
    else
        require_own_part(window, base, MIB);
    ++*(int *)deleted;
    return MPI_SUCCESS;
}

static void ask_in_delete_callbacks(void)
{
    MPI_Info info = info_of("mpool_hints", "type=pmem,dir=/tmp");
    MPI_Win windows[3];
    char *base = NULL;
    int key = 0;
    int deleted = 0;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, free_own_memory, &key, &deleted);
    MPI_Win_allocate(MIB, 4, info, comm, &base, &windows[0]);
    MPI_Win_allocate(MIB, 4, info, comm, &base, &windows[1]);
    MPI_Win_create(malloc(MIB), MIB, 4, MPI_INFO_NULL, comm, &windows[2]);
    for (int i = 0; i < 3; i++)
        MPI_Win_set_attr(windows[i], key, i < 2 ? &windows[i + 1] : NULL);
    MPI_Win_free(&windows[0]);
    REQUIRE(deleted == 3 && !mpool_usable_size(base));
    MPI_Win_free_keyval(&key);
    MPI_Info_free(&info);
}

static void use_small_blocks(void)
{
    MPI_Info infos[] = {MPI_INFO_NULL, info_of("mpool_hints", "type=hbw"),
                        info_of("mpool_hints", "kind=hbw")};
    for (int i = 0; i < 3; i++) {
        void *small = NULL;
        void *large = NULL;
        MPI_Alloc_mem(16, infos[i], &small);
        MPI_Alloc_mem(5000, infos[i], &large);
        REQUIRE((mpool_usable_size(small) == 16) == (i < 2) && (uintptr_t)large % 4096 == 0);
    }
}

static void have_mpi_take_scratch(void)
{
    static char field[8 * MIB];
    field[0] = (char)rank;
    MPI_Sendrecv_replace(field, sizeof field, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, comm,
                         MPI_STATUS_IGNORE);
    mpool_stats_t stats = {.struct_size = sizeof stats};
    REQUIRE(field[0] == 1 - rank && mpool_get_stats(NULL, &stats) == MPOOL_OK &&
            !stats.allocations);
}

static MPI_Comm blamed = MPI_COMM_NULL;

static void note_error(MPI_Comm *where, int *code, ...) // NOLINT(readability-non-const-parameter)
{
    (void)code;
    blamed = *where;
}

static void raise_without_a_communicator(void)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Free_mem(&handler);
    REQUIRE(blamed == (MPI_VERSION >= 4 ? MPI_COMM_SELF : MPI_COMM_WORLD));
}

static void use_sessions(void)
{
#ifdef MPI_SESSION_NULL
    MPI_Session sessions[2];
    MPI_Group group;
    char *block = NULL;
    MPI_Win window;
    for (int i = 0; i < 2; i++)
        REQUIRE(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &sessions[i]) == MPI_SUCCESS);
    MPI_Session_finalize(&sessions[1]);
    REQUIRE(MPI_Alloc_mem(100, MPI_INFO_NULL, &block) == MPI_SUCCESS && mpool_find(block));
    REQUIRE(MPI_Free_mem(block) == MPI_SUCCESS);
    REQUIRE(class_of(MPI_Free_mem(block)) == MPI_ERR_BASE);
    MPI_Group_from_session_pset(sessions[0], "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Win_allocate(MIB, 4, MPI_INFO_NULL, comm, &block, &window);
    REQUIRE(mpool_find(block + MIB / 2));
    MPI_Win_free(&window);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&sessions[0]);
    REQUIRE(mpool_finalize() == MPOOL_ERR_STATE);
    puts("all as expected");
#else
    puts("this MPI has no sessions");
#endif
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"placed", use_placed_windows},      {"aligned", use_aligned_windows},
                 {"created", use_created_windows},    {"small", use_small_blocks},
                 {"scratch", have_mpi_take_scratch},  {"errors", raise_without_a_communicator},
                 {"deleted", ask_in_delete_callbacks}};
    if (strcmp(argv[1], "session") == 0) {
        use_sessions();
        return 0;
    }
    MPI_Init(&argc, &argv);
    comm = MPI_COMM_WORLD;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (strcmp(argv[1], parts[i].name) == 0) {
            parts[i].run();
            puts("all as expected");
        }
    }
    return MPI_Finalize();
}
