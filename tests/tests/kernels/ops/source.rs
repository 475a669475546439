//! Finds the lines that errors must name.

/// The number of the one line of `source` that ends in the comment `// {marker}`.
pub fn line_of(source: &str, marker: &str) -> u32 {
    let ending = format!("// {marker}");
    let mut marked = (1..).zip(source.lines()).filter(|(_, line)| line.ends_with(&ending));
    let (Some((number, _)), None) = (marked.next(), marked.next()) else {
        panic!("exactly one line must end in `{ending}`")
    };
    number
}
