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
fn serve(changes: Value, breaks: usize) -> String {
    serve_unless(changes, breaks, |_| None)
}

/// As [`serve`], but `interrupt` may answer the first line of a request with a status and a header.
fn serve_unless(
    changes: Value,
    mut breaks: usize,
    mut interrupt: impl FnMut(&str) -> Option<(u16, String)> + Send + 'static,
) -> String {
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
            if let Some((status, header)) = interrupt(&request[0]) {
                let rest = "connection: close\r\ncontent-length: 0\r\n\r\n";
                write!(stream, "HTTP/1.1 {status} -\r\n{header}\r\n{rest}").unwrap();
                continue;
            }
            let is_get = request[0].starts_with("GET");
            let path = request[0].split(' ').nth(1).unwrap();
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
    let address = serve(json!({}), 1);
    let home = tempfile::tempdir().unwrap();
    let online = hub(&address, home.path(), "0");
    let offline = hub(&address, home.path(), "1");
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

#[test]
fn a_path_may_start_with_a_tilde_or_a_variable() {
    let address = serve(json!({}), 0);
    for (variable, value, cache) in [
        ("HF_HOME", "~/hf", "hf/hub"),
        ("HF_HUB_CACHE", "$HOME/models", "models"),
        ("XDG_CACHE_HOME", "~", "huggingface/hub"),
    ] {
        let home = tempfile::tempdir().unwrap();
        let variables = [
            ("HF_ENDPOINT", &*address),
            ("HOME", home.path().to_str().unwrap()),
            (variable, value),
        ];
        let hub =
            Hub::new(|name| Some(variables.iter().find(|(known, _)| *known == name)?.1.into()));
        let expected = home.path().join(cache).join("models--owner--model/snapshots/abc");
        assert_eq!(hub.unwrap().fetch("owner/model").unwrap(), expected);
    }
}

#[test]
fn a_renamed_model_is_followed_and_a_circle_is_not() {
    let address = serve_unless(json!({}), 0, |request| {
        let path = request.split(' ').nth(1)?;
        let moved = path.starts_with("/old/") || path.starts_with("/circle/");
        moved.then(|| (307, format!("location: {}", path.replace("/old/", "/owner/"))))
    });
    let home = tempfile::tempdir().unwrap();
    let hub = hub(&address, home.path(), "");
    load::<f32>(&Device::cpu(), hub.fetch("old/model").unwrap()).unwrap();
    assert_refused(hub.fetch("circle/model"), &["redirected more than 10 times"]);
}

#[test]
fn a_busy_server_is_asked_again_but_not_for_ever() {
    let mut requests = 0;
    let address = serve_unless(json!({}), 0, move |request| {
        requests += 1;
        match requests % 3 {
            _ if request.contains("/busy/") => Some((429, "retry-after: 0".into())),
            1 => Some((429, r#"ratelimit: "resolvers";r=0;t=0"#.into())),
            2 => Some((503, "retry-after: 0".into())),
            _ => None,
        }
    });
    let home = tempfile::tempdir().unwrap();
    let hub = hub(&address, home.path(), "");
    load::<f32>(&Device::cpu(), hub.fetch("owner/model").unwrap()).unwrap();
    assert_refused(hub.fetch("busy/model"), &["the server answered 429"]);
}
