use super::*;

fn read(variables: &[(&str, &str)]) -> Result<Settings, SettingError> {
    let mut env = Environment::default();
    variables.iter().for_each(|(name, value)| env.set(name, value));
    Settings::read(&env)
}

#[test]
fn every_variable_reaches_its_field() {
    let settings = read(&[
        ("CUTILE_TILEIRAS", "/opt/é t/tileiras"),
        ("CUTILE_CACHE_DIR", "/cache"),
        ("CUTILE_CACHE_SIZE", "500M"),
        ("CUTILE_DEBUG", " Full "),
        ("CUTILE_DUMP", "timing, ir"),
        ("CUTILE_CRASH_DIR", "dumps"),
        ("CUDA_TILE_ENABLE_CRASH_DUMP", "0"),
        ("CUDA_TILE_COMPILER_TIMEOUT_SEC", "2.5"),
        ("CUTILE_SKIP_WORKAROUNDS", "signed-loops, "),
    ]);
    let expected = Settings {
        tileiras: Some("/opt/é t/tileiras".into()),
        cache_dir: Some("/cache".into()),
        cache_size: 500 * 1024 * 1024,
        debug: DebugInfo::Full,
        dump: DumpStages { ir: true, bytecode: false, timing: true },
        crash_dir: Some("dumps".into()),
        crash_dumps: false,
        compiler_timeout: Duration::from_millis(2500),
        skip_workarounds: vec!["signed-loops".into()],
    };
    assert_eq!(settings, Ok(expected));
}

#[test]
fn an_empty_variable_is_unset() {
    assert_eq!(read(&[("CUTILE_DEBUG", ""), ("CUTILE_TILEIRAS", "")]), Ok(Settings::default()));
}

#[test]
fn a_bad_value_names_the_variable_and_what_it_accepts() {
    for (variable, values, accepted) in [
        ("CUTILE_CACHE_SIZE", &["-1", "1.5G", "G", "99999999999T"][..], "`500M`"),
        ("CUTILE_DEBUG", &["1"], "`line`"),
        ("CUTILE_DUMP", &["ir,ptx"], "`bytecode`"),
        ("CUDA_TILE_ENABLE_CRASH_DUMP", &["2"], "`off`"),
        ("CUDA_TILE_COMPILER_TIMEOUT_SEC", &["0", "-1", "nan", "1e99", "5s"], "seconds"),
        ("CUTILE_SKIP_WORKAROUNDS", &["all", "signed-loops,signed"], "`signed-loops`"),
    ] {
        for value in values {
            let message = read(&[(variable, value)]).unwrap_err().to_string();
            assert!([variable, value, accepted].iter().all(|s| message.contains(s)), "{message}");
        }
    }
}

#[test]
fn a_workaround_that_a_program_names_must_exist_too() {
    let settings = Settings { skip_workarounds: vec!["loops".into()], ..Settings::default() };
    let message = settings.skipped_workarounds().unwrap_err().to_string();
    assert!(message.contains("\"loops\"") && message.contains("`signed-loops`"), "{message}");
}
