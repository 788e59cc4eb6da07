//! On a real terminal of 80 columns, which tmux provides and reads back.

use super::project;
use crate::support::{Project, eventually};

struct Terminal<'a>(&'a Project);

impl<'a> Terminal<'a> {
    fn running(project: &'a Project, environment: &str, arguments: &str) -> Self {
        let pvbook = shell_words::quote(env!("CARGO_BIN_EXE_pvbook"));
        let script = format!("{environment} {pvbook} {arguments}; echo exit $?; read _");
        let start = "-S tmux.socket -f /dev/null new-session -d -x 80 -y 24 sh -c";
        project.program("tmux", start).arg(script).run().success();
        Self(project)
    }

    fn tmux(&self, arguments: &str) -> String {
        self.0.program("tmux", &format!("-S tmux.socket {arguments}")).run().stdout
    }

    /// The screen and what has scrolled off it, once it shows `text`.
    fn showing(&self, text: &str) -> String {
        let mut screen = String::new();
        eventually(text, || {
            screen = self.tmux("capture-pane -p -S -");
            screen.contains(text) || screen.contains("\nexit ")
        });
        assert!(screen.contains(text), "{text} in\n{screen}");
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux("kill-server");
    }
}

#[test]
#[ignore = "needs tmux"]
fn the_live_view_sums_up_500_hosts_and_leaves_no_trace() {
    let project = project(&[
        "{name: Prepare, set_fact: {ready: true}}",
        "{name: Hold, shell: 'until [ -e go ]; do sleep 0.1; done', when: inventory_hostname < 'web009', throttle: 2}",
    ])
    .with("hosts", "web[001:500] ansible_connection=local\n");
    let terminal = Terminal::running(&project, "", "run site.yml -i hosts");
    let screen = terminal.showing(" waiting for ");
    for part in ["Prepare (500 ok)", "of 500 hosts done", "web001"] {
        assert!(screen.contains(part), "{part} in\n{screen}");
    }
    project.write("go", "");
    let screen = terminal.showing("exit 0");
    assert!(!screen.contains("hosts done") && screen.lines().count() < 40, "{screen}");
    assert!(screen.contains("web009 and 491 more : ok=1"), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_has_colour_unless_no_color_is_set() {
    for (environment, coloured) in [("", true), ("NO_COLOR=1", false)] {
        let project = project(&["debug:"]);
        let terminal = Terminal::running(&project, environment, "run site.yml -i hosts");
        terminal.showing("exit 0");
        assert_eq!(terminal.tmux("capture-pane -p -e").contains("\x1b[32m"), coloured);
    }
}

#[test]
#[ignore = "needs tmux"]
fn a_prompt_is_not_drawn_over() {
    let project = project(&[
        "command: sleep 0.3",
        "{pause: {prompt: Which colour}, register: said}",
        "debug: {msg: 'chose {{ said.user_input }}'}",
    ]);
    let terminal = Terminal::running(&project, "", "run site.yml -i hosts -l web1");
    assert!(!terminal.showing("Which colour").contains("host done"));
    terminal.tmux("send-keys teal Enter");
    terminal.showing("chose teal");
}
