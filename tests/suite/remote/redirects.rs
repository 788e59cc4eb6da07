//! What `uri` does not let a redirect have.

use super::tasks::{LOCAL, RUN, project};
use super::transport::busybox_inventory;
use super::web::Web;

#[test]
#[ignore = "needs curl, BusyBox and Python"]
fn a_redirect_takes_no_login_to_another_host_and_reads_no_file() {
    let tasks = r#"
        uri: {url: WEB/elsewhere, method: PUT, follow_redirects: all, return_content: true, headers: {Authorization: a, Cookie: b}}, register: r, failed_when: r.content != 'None'
        uri: {url: WEB/elsewhere, method: PUT, follow_redirects: all, return_content: true, user: u, password: hunter22, force_basic_auth: true}, register: r, failed_when: r.content != 'None'
        uri: {url: WEB/to-login, return_content: true, user: u, password: hunter22, force_basic_auth: true, unredirected_headers: [authorization]}, register: r, failed_when: r.content != 'None'
        uri: {url: WEB/to-disk, method: PUT, follow_redirects: all}, register: r, failed_when: r.status != 303
        uri: {url: WEB/elsewhere, return_content: true, headers: {Authorization: a, Cookie: b}}, register: r, failed_when: r.content != 'None'
        uri: {url: WEB/elsewhere, return_content: true, user: u, password: hunter22, force_basic_auth: true}, register: r, failed_when: r.content != 'None'
        get_url: {url: WEB/to-disk, dest: HERE/got}, register: r, failed_when: r is not failed
        get_url: {url: WEB/cut, dest: HERE/got}, register: r, failed_when: r is not failed
    "#;
    let tasks = tasks.replace("WEB", &Web::start().url);
    let bin = tempfile::tempdir().unwrap();
    for inventory in [LOCAL, &busybox_inventory(bin.path(), &["python3"])] {
        let project = project(inventory, &tasks);
        project.run(RUN).success();
        assert!(!project.path("got").exists());
    }
}
