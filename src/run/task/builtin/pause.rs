//! `pause`.

use std::time::Instant;

use pvbook_converge::Mode;

use crate::report::Event;
use crate::run::builtin_specs::Pause;
use crate::run::outcome::Outcome;
use crate::run::render::stop::Stop;
use crate::run::task::call::TaskCall;
use crate::secrets;

pub async fn pause(call: &TaskCall, args: Pause) -> Result<Outcome, Stop> {
    let engine = call.engine();
    let echo = args.echo.unwrap_or(true);
    let now = || {
        jiff::ZonedDateTime::now()
            .strftime("%Y-%m-%d %H:%M:%S%.6f")
            .to_string()
    };
    let start = now();
    let started = Instant::now();
    let (seconds, unit, scale) = match (args.minutes, args.seconds) {
        (Some(_), Some(_)) => {
            return Err(Stop::failed(
                "`pause` takes `minutes` or `seconds`, not both",
            ));
        }
        (None, Some(seconds)) => (Some(seconds.trunc()), "seconds", 1.0),
        (minutes, None) => (
            minutes.map(|minutes| minutes.trunc() * 60.0),
            "minutes",
            60.0,
        ),
    };
    let mut answer = String::new();
    if let Some(seconds) = seconds.map(|seconds| seconds.max(1.0)) {
        if let Some(prompt) = args.prompt
            && !call.reporter.secrets.no_log.get()
        {
            engine
                .sink
                .emit(Event::Notice(call.reporter.secrets.mask(&prompt)));
        }
        call.delay(seconds, &format!("a pause of {seconds} s"))
            .await?;
    } else if engine.options.mode == Mode::Plan {
        return Err(Stop::Undetermined("a plan asks nothing".into()));
    } else {
        call.reporter.wait("", "an answer".into());
        let prompt = args
            .prompt
            .unwrap_or_else(|| "Press Enter to continue, Ctrl-C to stop".into());
        match engine
            .ask(format!("[{}]\n{prompt}: ", call.reporter.info.name), !echo)
            .await?
        {
            Some(typed) => answer = typed,
            None => engine.warn("`pause` does not wait for an answer, as there is no terminal"),
        }
    }
    if !echo {
        secrets::register(&answer);
    }
    let elapsed = started.elapsed();
    Ok(Outcome::of([
        ("rc", 0.into()),
        ("stderr", "".into()),
        (
            "stdout",
            format!("Paused for {:.2} {unit}", elapsed.as_secs_f64() / scale).into(),
        ),
        ("start", start.into()),
        ("stop", now().into()),
        ("delta", elapsed.as_secs().into()),
        ("echo", echo.into()),
        ("user_input", answer.into()),
    ]))
}
