//! `-v`: tracing's events on standard error, masked like everything else.

use std::io::Write;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::secrets::TaskSecrets;

pub fn start(verbosity: u8) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        2 => Level::DEBUG,
        _ => Level::TRACE,
    };
    let lines = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(Record::default);
    // Libraries are left out: they would log headers and bodies that we never see to mask.
    let ours = lines
        .finish()
        .with(Targets::new().with_target("pvbook", level));
    let _ = tracing::subscriber::set_global_default(ours);
}

/// Holds one event until it is whole, as a secret could straddle two writes.
#[derive(Default)]
struct Record(Vec<u8>);

impl Write for Record {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if !TaskSecrets::running_has_no_log() {
            super::err(&TaskSecrets::mask_for_running(
                String::from_utf8_lossy(&self.0).trim_end(),
            ));
        }
    }
}
