//! Downloads, from a server that each test starts for itself.

use super::{
    assert_refused,
    sample::{Sample, load},
};
use crate::hub::Hub;
use cutile_runtime::Device;
use serde_json::{Value, json};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    thread,
};

/// Serves the model `owner/model`, and gives the address. The first `breaks` downloads of its
/// weights end early.
fn serve(changes: Value, mut breaks: usize) -> String {
    let folder = Sample::new(changes).write();
    let files = ["config.json", "model.safetensors"]
        .map(|name| (name, fs::read(folder.path().join(name)).unwrap()));
    let files = [&files[..], &[("tokenizer.json", b"{}".to_vec())]].concat();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let (is_get, path) =
                (request[0].starts_with("GET"), request[0].split(' ').nth(1).unwrap());
            let file = files
                .iter()
                .find(|(name, _)| path.starts_with("/owner/model/") && path.ends_with(name));
            let (status, (name, bytes)) =
                file.map_or((404, ("", Vec::new())), |file| (200, file.clone()));
            let head = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\nx-repo-commit: abc\r\netag: W/\"of-{name}\"\r\ncontent-length: {}\r\n\r\n",
                bytes.len()
            );
            let broken = is_get && name == "model.safetensors" && breaks > 0;
            breaks -= usize::from(broken);
            let sent = if is_get { bytes.len() - usize::from(broken) } else { 0 };
            stream.write_all(&[head.as_bytes(), &bytes[..sent]].concat()).unwrap();
        }
    });
    address
}

fn hub(address: &str, home: &Path, offline: &str) -> Hub {
    let variables = [
        ("HF_ENDPOINT", address),
        ("HF_HOME", home.to_str().unwrap()),
        ("HF_HUB_OFFLINE", offline),
    ];
    Hub::new(|name| Some(variables.iter().find(|(known, _)| *known == name)?.1.to_owned())).unwrap()
}

#[test]
fn a_broken_download_leaves_nothing_and_a_whole_one_serves_offline() {
    let (address, home) = (serve(json!({}), 1), tempfile::tempdir().unwrap());
    let (online, offline) = (hub(&address, home.path(), "0"), hub(&address, home.path(), "1"));
    let root = home.path().join("hub/models--owner--model");

    assert_refused(online.fetch("owner/model"), &["model.safetensors", "broke off"]);
    assert_eq!(fs::read_dir(root.join("blobs")).unwrap().count(), 2);
    assert_refused(offline.fetch("owner/model"), &["model.safetensors", "HF_HUB_OFFLINE"]);

    let folder = online.fetch("owner/model").unwrap();
    assert_eq!(folder, root.join("snapshots/abc"));
    assert_eq!(fs::read_to_string(root.join("refs/main")).unwrap(), "abc");
    assert_eq!(
        fs::read_link(folder.join("config.json")).unwrap(),
        Path::new("../../blobs/of-config.json")
    );
    load::<f32>(&Device::cpu(), offline.fetch("owner/model").unwrap()).unwrap();
}

#[test]
fn an_unknown_or_unsupported_model_is_refused_before_any_weights() {
    let home = tempfile::tempdir().unwrap();
    let hub = hub(&serve(json!({"mlp_bias": true}), 0), home.path(), "");
    assert_refused(hub.fetch("owner/other"), &["owner/other", "no such model"]);
    assert_refused(hub.fetch("owner/model"), &["mlp_bias"]);
    assert_eq!(
        fs::read_dir(home.path().join("hub/models--owner--model/blobs")).unwrap().count(),
        1
    );
}
