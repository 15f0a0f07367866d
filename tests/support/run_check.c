#include "run.h"

bool run_isolated(const TTest *test, int index, char message[MESSAGE_MAX])
{
    TCase *test_case = tcase_create(test->name);
    tcase_set_timeout(test_case, TIMEOUT_SECONDS);
    tcase_add_loop_test(test_case, test, index, index + 1);
    Suite *suite = suite_create("mpool");
    suite_add_tcase(suite, test_case);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_SILENT);
    TestResult **results = srunner_results(runner);
    bool passed = tr_rtype(results[0]) == CK_PASS;
    snprintf(message, MESSAGE_MAX, "%s:%d: %s", tr_lfile(results[0]), tr_lno(results[0]),
             tr_msg(results[0]));
    free(results);
    srunner_free(runner);
    return passed;
}

void end_test(const char *file, int line, const char *message)
{
    _ck_assert_failed(file, line, "", "%s", message);
}
