//! `--junit` and `--timeline`.

use super::project;
use crate::support::Project;

fn mixed() -> Project {
    project(&[
        "{name: 'a <b> & \"c\"', command: sleep 0.05, throttle: 1}",
        "{name: passed over, fail: {}, ignore_errors: true}",
        "{name: last, fail: {msg: \"x < y\\nmore\"}, when: inventory_hostname == 'web2'}",
    ])
}

#[test]
fn junit_has_a_case_per_host_and_task() {
    let project = mixed();
    project
        .run("run site.yml -i hosts --junit reports/run.xml")
        .exits(2);
    let xml = project.read("reports/run.xml");
    assert!(
        xml.contains(r#"<testsuite name="Site" tests="9" failures="1" errors="0" skipped="2""#),
        "{xml}"
    );
    assert!(
        xml.contains(r#"<failure message="x &#60; y">x &#60; y&#10;more</failure>"#),
        "{xml}"
    );
}

#[test]
#[ignore = "needs Python"]
fn an_xml_parser_reads_the_junit_report() {
    let project = mixed();
    project
        .run("run site.yml -i hosts --junit run.xml")
        .exits(2);
    let script = "import xml.etree.ElementTree as t; print(t.parse('run.xml').find('*/testcase').get('name'))";
    assert_eq!(
        project
            .program("python3", "-c")
            .arg(script)
            .run()
            .success()
            .stdout,
        "a <b> & \"c\"\n"
    );
}

#[test]
fn the_timeline_is_one_page_with_tasks_and_waits() {
    let project = mixed();
    project
        .run("run site.yml -i hosts --timeline run.html")
        .exits(2);
    let html = project.read("run.html");
    for part in [
        "web1",
        "web3",
        "task critical",
        "(throttle)",
        "a &#60;b&#62;",
    ] {
        assert!(html.contains(part), "{part} in {html}");
    }
    assert!(!html.contains("<script") && !html.contains("http"));
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run_before_it_starts() {
    let project = project(&["copy: {dest: out, content: x}"]);
    project
        .run("run site.yml -i hosts --junit hosts/run.xml")
        .exits(1)
        .says("cannot write hosts/run.xml");
    assert!(!project.path("out").exists());
}

#[test]
fn an_interrupted_run_still_ends_with_its_recap_and_reports() {
    let project = project(&["debug: {msg: begun}", "pause: {seconds: 600}"]);
    let mut running = project
        .pvbook("run site.yml -i hosts --junit run.xml")
        .spawn();
    running.wait_for("begun");
    running.interrupt();
    running
        .wait()
        .exits(130)
        .says("RECAP")
        .says("Run the same command again")
        .never_says("To retry");
    assert!(
        project
            .read("run.xml")
            .contains(r#"<error message="the run was interrupted">"#)
    );
}
