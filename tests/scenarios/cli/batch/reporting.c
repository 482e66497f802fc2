/* What all batches share, through sweep. */
#include <jansson.h>

#include "toys.h"

SUITE(reporting);

Test(reporting, json_is_one_object_with_counts_and_cases)
{
    result got = with_status(1, toys("sweep open --n 1,13 --json"));
    json_t *all = json_loads(got.out, 0, NULL);
    const char *verdict, *first, *finding;
    int passed, failed, run, n;
    cr_assert_eq(json_unpack(all, "{s:s, s:i, s:i, s:[{s:s}, {s:s, s:i, s:{s:i}}!]}", "verdict",
                             &verdict, "passed", &passed, "failed", &failed, "cases", "verdict",
                             &first, "finding", &finding, "run", &run, "options", "n", &n),
                 0, "%s", got.out);
    cr_assert(passed == 1 && failed == 1 && run == 2 && n == 13);
    cr_assert_str_eq(verdict, "fail");
    cr_assert_str_eq(first, "pass");
    cr_assert_str_eq(finding, "check");
    assert_contains(got.err, "1 passed, 1 failed");
    json_decref(all);
}

Test(reporting, every_form_says_what_each_case_compared)
{
    const char *sweep = "sweep conv3d --shape 1x1x8x4x4 --channels 2 --steps 2 --ranks 2",
               *brief = "compared 6 gradients, 4 updates, 8 other values";
    assert_contains(ranksim_ok("%s --junit out.xml", sweep).out, brief);
    assert_contains(read_file("out.xml", NULL), brief);
    assert_contains(ranksim_ok("%s --csv", sweep).out, brief);
    assert_contains(ranksim_ok("%s --json", sweep).out, "\"gradients\": 6, \"updates\": 4");
    assert_contains(ranksim_ok("%s --no-reference", sweep).out, "nothing was compared");
}

Test(reporting, csv_has_a_column_for_each_swept_option)
{
    cr_assert_str_eq(toys("sweep tied --from 1,2 --ranks 2,3 --csv | cut -d, -f1-5").out,
                     "ranks,from,verdict,finding,run\n2,1,pass,,1\n2,2,skipped,,\n3,1,pass,,2\n"
                     "3,2,skipped,,\n");
    assert_refused(toys("sweep open --csv --json"), 2, "exclude each other");
}

Test(reporting, junit_has_each_kind_of_ending)
{
    with_status(2, toys("sweep tied --from 1,5 --to 1,5 --junit out.xml"));
    const char *xml = read_file("out.xml", NULL);
    assert_contains(xml,
                    "name=\"toys sweep\" tests=\"4\" failures=\"0\" errors=\"1\" skipped=\"2\"");
    assert_contains(xml, "<testcase classname=\"tied\" name=\"from=1 to=1\"");
    assert_contains(xml, "<skipped message=\"--from and --to must be equal\">");
    assert_contains(xml, "<error message=\"error: too late to refuse\">");
}

Test(reporting, junit_keeps_a_message_as_text)
{
    with_status(1, toys("sweep open --n 13 --junit out.xml"));
    assert_contains(read_file("out.xml", NULL), "&#60;a href=&#34;x&#34;&#62;&#38;]]&#62; ? ?");
}

Test(reporting, a_junit_path_is_checked_before_the_first_case)
{
    assert_refused(toys("sweep open --junit missing/out.xml"), 2, "missing/out.xml");
    assert_refused(toys("sweep open --junit ranksim.db"), 2, "ranksim.db");
    cr_assert_str_eq(shell("ls").out, "");
}

Test(reporting, a_case_that_runs_out_of_memory_does_not_stop_the_next)
{
    result got = toys("sweep open --n 7,1 --max-memory 0.001");
    assert_refused(got, 3, "n=7: ");
    assert_contains(got.out, "\n1 passed, 1 failed\n");
}

Test(reporting, a_full_disk_stops_the_batch)
{
    result got = toys_with("ulimit -f 8;", "sweep open --n 1,2,4");
    assert_refused(got, 3, "ranksim.db: ");
    cr_assert_str_eq(got.out, "");
}
