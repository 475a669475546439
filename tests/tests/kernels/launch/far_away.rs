// `bundles.rs` includes this by its whole path, which is how rustc names a dependency's files.
{
    #[tile_kernel]
    fn prints_its_place(x: Out<i32, S![4]>, n: i32) {
        assert!(n >= 0, "negative in {}", file!());
        x.store(dbg!(x.load()));
    }
    prints_its_place(&mut device.zeros([4])?, 1).launch(device).map(|()| file!())
}
