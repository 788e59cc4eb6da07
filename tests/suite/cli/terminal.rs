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
        self.0
            .program("tmux", &format!("-S tmux.socket {arguments}"))
            .run()
            .stdout
    }

    /// A password's prompt is printed a moment before the terminal stops echoing.
    fn await_no_echo(&self) {
        let settings = format!("-a -F {}", self.tmux("display-message -p '#{pane_tty}'"));
        eventually("no echo", || {
            self.0.program("stty", &settings).run().contains("-echo ")
        });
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
    assert!(
        !screen.contains("hosts done") && screen.lines().count() < 40,
        "{screen}"
    );
    assert!(screen.contains("web009 and 491 more : ok=1"), "{screen}");
}

#[test]
#[ignore = "needs tmux"]
fn a_terminal_has_colour_unless_no_color_is_set() {
    for (environment, coloured) in [("", true), ("NO_COLOR=1", false)] {
        let project = project(&["debug:"]);
        let terminal = Terminal::running(&project, environment, "run site.yml -i hosts");
        terminal.showing("exit 0");
        assert_eq!(
            terminal.tmux("capture-pane -p -e").contains("\x1b[32m"),
            coloured
        );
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

#[test]
#[ignore = "needs tmux"]
fn a_resize_leaves_no_stale_lines() {
    let name = "Hold on for as long as it takes";
    let project = project(&[&format!(
        "{{name: {name}, shell: 'until [ -e go ]; do sleep 0.1; done', throttle: 1}}"
    )]);
    // On a screen that is not yet full, tmux moves rewrapped lines into its history, out of reach.
    let terminal = Terminal::running(&project, "seq 30;", "run site.yml -i hosts");
    terminal.showing(" waiting for ");
    terminal.tmux("resize-window -x 30 -y 24");
    eventually("a narrow view", || {
        terminal.tmux("capture-pane -p").contains("0%  0…")
    });
    project.write("go", "");
    terminal.showing("exit 0");
    let screen = terminal.tmux("capture-pane -p -J -S -");
    assert!(
        !screen.contains('─') && !screen.contains("waiting for"),
        "{screen}"
    );
}

#[test]
#[ignore = "needs tmux"]
fn ctrl_d_and_ctrl_c_do_not_pass_for_an_answer() {
    for (echo, key, exit) in [
        (true, "C-d", 2),
        (false, "C-d", 2),
        (true, "C-c", 130),
        (false, "C-c", 130),
    ] {
        let project = project(&[
            &format!("pause: {{prompt: Go on, echo: {echo}}}"),
            "command: touch went",
        ]);
        let terminal = Terminal::running(&project, "trap : INT;", "run site.yml -i hosts -l web1");
        terminal.showing("Go on:");
        if !echo {
            terminal.await_no_echo();
        }
        terminal.tmux(&format!("send-keys {key}"));
        terminal.showing(&format!("exit {exit}"));
        assert!(!project.path("went").exists());
    }
}

#[test]
#[ignore = "needs tmux"]
fn passwords_are_asked_for_and_never_shown() {
    let playbook = "
        - hosts: localhost
          gather_facts: false
          vars_prompt: [{name: pin, prompt: Your PIN}]
          tasks: [copy: {dest: answers, content: '{{ pin }} {{ sealed }}'}]
    ";
    let project = Project::new()
        .with("site.yml", playbook)
        .with("vault.yml", "sealed: inside")
        .with("key", "open-sesame");
    project
        .run("vault encrypt vault.yml --vault-password-file key")
        .success();
    let terminal = Terminal::running(&project, "", "run site.yml -e @vault.yml -J");
    for (prompt, answer) in [
        ("Vault password:", "open-sesame"),
        ("Your PIN:", "pin-4711"),
    ] {
        terminal.showing(prompt);
        terminal.await_no_echo();
        terminal.tmux(&format!("send-keys {answer} Enter"));
    }
    let screen = terminal.showing("exit 0");
    assert!(
        !screen.contains("sesame") && !screen.contains("4711"),
        "{screen}"
    );
    assert_eq!(project.read("answers"), "pin-4711 inside");
}

#[test]
#[ignore = "needs tmux"]
fn the_check_before_the_first_write_shows_itself() {
    let project = project(&["vm_clone: {template: debian-12}"]);
    let slow = "--sim-time-scale 1 --sim-fault slow=600,path=/cluster/resources";
    let terminal = Terminal::running(&project, "", &format!("run site.yml -i hosts {slow}"));
    terminal.showing("Checking the tasks of 3 hosts against the cluster");
}
