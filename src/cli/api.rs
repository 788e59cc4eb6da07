//! For the commands that read a cluster by themselves, with no executor.

use pvbook_pve::{Client, Error, Request, decode};
use serde_json::Value;

pub async fn list(client: &Client, path: &str) -> Result<Vec<Value>, Error> {
    decode(path, client.read(&Request::get(path)).await?)
}
