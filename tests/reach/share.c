/* Host blocks that other processes open. */
#include "../heap/common.h"

#include <fcntl.h>
#include <mpool/share.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static mpool_handle_t handle;

static bool reads_and_answers(void *unused)
{
    char *block = NULL;
    size_t size = 0;
    OK(mpool_open(&handle, 0, (void **)&block, &size));
    REQUIRE(size >= 100000 && is_all(block, 0x5a, 100000));
    memset(block, 3, 100000);
    FAILS(mpool_withdraw(&handle), MPOOL_ERR_NOT_FOUND, "another process's");
    OK(mpool_close(block));
    FAILS(mpool_close(block), MPOOL_ERR_BAD_POINTER, "not open");
    return !unused;
}

static const char *shareable(int index)
{
    return (const char *[]){"type=dram,shareable=yes", "kind=regular,shareable=yes",
                            "node=0,shareable=yes", "type=pmem,dir=/tmp,shareable=yes",
                            "type=dram,size=4K,shareable=yes,fallback=yes"}[index];
}

TEST_EACH(a_peer_reads_and_writes_a_block, 5, shareable)
{
    mpool_t *pool = NULL;
    set_env_param("mpool_base_verbose", "-1");
    OK(mpool_init());
    if (mpool_create(shareable(_i), NULL, &pool) != MPOOL_OK)
        SKIP("%s", mpool_last_error());
    int files = count_entries("/proc/self/fd");
    must_alloc(pool, 100000);
    char *block = written_block(pool, 100000);
    OK(mpool_export(block, &handle));
    require_in_child(reads_and_answers, NULL);
    REQUIRE(is_all(block, 3, 100000));
    OK(mpool_withdraw(&handle));
    FAILS(mpool_withdraw(&handle), MPOOL_ERR_NOT_FOUND, "withdrawn already");
    OK(mpool_destroy(pool, MPOOL_DESTROY_FORCE));
    EQUAL(count_entries("/proc/self/fd"), files);
}

static char *export_one(void)
{
    char *block = written_block(new_pool("type=dram,shareable=yes"), 100000);
    OK(mpool_export(block, &handle));
    return block;
}

TEST(an_export_outlives_its_pool_and_a_withdrawn_one_is_stale)
{
    char *block = export_one();
    mpool_handle_t second;
    void *opened = NULL;
    OK(mpool_export(block, &second));
    OK(mpool_destroy(mpool_find(block), MPOOL_DESTROY_FORCE));
    OK(mpool_open(&handle, 0, &opened, NULL));
    REQUIRE(is_all(opened, 0x5a, 100000));
    OK(mpool_close(opened));
    OK(mpool_withdraw(&handle));
    FAILS(mpool_open(&handle, 0, &opened, NULL), MPOOL_ERR_NOT_FOUND, "withdrawn");
    OK(mpool_withdraw(&second));
    EQUAL(resident_pages((void *)((uintptr_t)opened & -(uintptr_t)getpagesize()), 64 * KIB), 0);
}

TEST(a_crashed_exporter_leaves_no_file_and_a_stale_handle)
{
    mpool_handle_t *sent =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t exporter = fork();
    if (exporter == 0) {
        export_one();
        *sent = handle;
        raise(SIGSTOP);
    }
    waitpid(exporter, NULL, WUNTRACED);
    void *opened = NULL;
    OK(mpool_init());
    OK(mpool_open(sent, 0, &opened, NULL));
    char maps[80];
    snprintf(maps, sizeof maps, "grep -q 'memfd:mpool (deleted)' /proc/%d/maps", exporter);
    EQUAL(system(maps), 0); // NOLINT(cert-env33-c)
    kill(exporter, SIGKILL);
    waitpid(exporter, NULL, 0);
    REQUIRE(is_all(opened, 0x5a, 100000));
    OK(mpool_close(opened));
    FAILS(mpool_open(sent, 0, &opened, NULL), MPOOL_ERR_NOT_FOUND, "has ended");
}

TEST(a_handle_with_any_bit_changed_is_refused)
{
    export_one();
    for (size_t bit = 0; bit < 8 * sizeof handle; bit++) {
        mpool_handle_t damaged = handle;
        void *opened = NULL;
        damaged.bytes[bit / 8] ^= 1U << bit % 8;
        FAILS(mpool_open(&damaged, 0, &opened, NULL), MPOOL_ERR_INVALID, "damaged");
        FAILS(mpool_withdraw(&damaged), MPOOL_ERR_INVALID, "damaged");
    }
}

static bool is_refused_as_nobody(void *opened)
{
    REQUIRE(setgid(65534) == 0 && setuid(65534) == 0);
    FAILS(mpool_open(&handle, 0, &opened, NULL), MPOOL_ERR_SYSTEM, "same user's");
    return true;
}

TEST(another_user_cannot_open_a_block)
{
    if (getuid() != 0)
        SKIP("only root can become another user");
    export_one();
    require_in_child(is_refused_as_nobody, NULL);
}

TEST(only_live_blocks_of_shareable_pools_are_exported)
{
    char *block = export_one();
    FAILS(mpool_export(block + 1, &handle), MPOOL_ERR_BAD_POINTER, "no live block");
    FAILS(mpool_export(must_alloc(new_pool(NULL), 8), &handle), MPOOL_ERR_NOT_SUPPORTED,
          "shareable=yes");
    FAILS(mpool_export(block, NULL), MPOOL_ERR_INVALID, "place for its handle");
    REQUIRE(!is_library_loaded("libcuda"));
}

TEST(freed_shared_pages_go_back_and_read_as_zeros)
{
    mpool_t *pool = new_pool("type=dram,shareable=yes");
    char *block = written_block(pool, 512 * KIB);
    must_alloc(pool, 64);
    OK(mpool_free(pool, block));
    OK(mpool_trim(pool));
    EQUAL(resident_pages(block, 512 * KIB), 0);
    REQUIRE(is_all(mpool_alloc(pool, 512 * KIB, 0, MPOOL_ALLOC_ZERO), 0, 512 * KIB));
}

TEST_EACH(output_to_a_closed_stream_stays_out_of_blocks, 5, shareable)
{
    mpool_t *pool = NULL;
    set_env_param("mpool_base_verbose", "-1");
    set_env_param("mpool_base_trace", scratch_path("trace"));
    OK(mpool_init());
    int saved = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    char *block = NULL;
    void *opened = NULL;
    mpool_status_t status = mpool_create(shareable(_i), NULL, &pool);
    bool is_open = status == MPOOL_OK && (block = mpool_alloc(pool, MIB, 0, MPOOL_ALLOC_ZERO)) &&
                   mpool_export(block, &handle) == MPOOL_OK &&
                   mpool_open(&handle, 0, &opened, NULL) == MPOOL_OK;
    ssize_t written = write(STDERR_FILENO, "warning", strlen("warning"));
    dup2(saved, STDERR_FILENO);
    if (status != MPOOL_OK)
        SKIP("%s", mpool_last_error());
    REQUIRE(is_open && written < 0 && is_all(block, 0, MIB));
}

TEST(descriptors_that_the_program_has_reused_stay_open)
{
    int own = open(write_file("own", "kept"), O_RDWR);
    void *opened = NULL;
    export_one();
    OK(mpool_open(&handle, 0, &opened, NULL));
    OK(mpool_close(opened));
    for (int number = own + 1; number < own + 8; number++)
        EQUAL(dup2(own, number), number);
    export_one();
    OK(mpool_open(&handle, 0, &opened, NULL)); /* which drops the first import */
    for (int number = own + 1; number < own + 8; number++)
        EQUAL(lseek(number, 0, SEEK_END), strlen("kept"));
}

TEST(a_file_under_a_reused_descriptor_keeps_its_locks_as_they_are)
{
    const char *path = write_file("own", "kept");
    int other = open(path, O_RDWR);
    int own = open(path, O_RDWR);
    char *block = export_one();
    for (int number = own + 1; number < own + 8; number++)
        EQUAL(dup2(own, number), number);
    mpool_handle_t second;
    FAILS(mpool_export(block, &second), MPOOL_ERR_SYSTEM, "closed its descriptor");
    struct flock all = {.l_type = F_WRLCK};
    EQUAL(fcntl(other, F_OFD_SETLK, &all), 0);
    close(other);

    EQUAL(fcntl(own, F_OFD_SETLK, &all), 0);
    OK(mpool_withdraw(&handle));
    EQUAL(fcntl(open(path, O_RDWR), F_OFD_GETLK, &all), 0);
    REQUIRE(all.l_type == F_WRLCK && all.l_start == 0 && all.l_len == 0);
}

static void *fork_while_cancelled(void *child)
{
    pthread_cancel(pthread_self());
    *(pid_t *)child = fork();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (*(pid_t *)child == 0)
        leave_child(7);
    return NULL;
}

TEST(a_pending_cancellation_lets_fork_return_in_the_child)
{
    must_alloc(new_pool(shareable(0)), 64);
    pid_t child = -1;
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, fork_while_cancelled, &child), 0);
    pthread_join(thread, NULL);
    int status = -1;
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(WEXITSTATUS(status), 7);
}
