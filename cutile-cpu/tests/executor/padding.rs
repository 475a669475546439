//! What the padding passes must not mistake for a mask, or for a lane that nothing keeps.

use cutile_cpu::{Fault, FaultKind, Options, Program, Region};
use cutile_ir::{
    analysis::{LaunchChecks, Proven},
    passes::{SPECIALIZE, Specialization},
    *,
};

/// What the pass called `name` makes of the function that `text` describes.
fn after_pass(name: &str, text: &str) -> Function {
    let mut function = parse_function(text).unwrap();
    verify_function(&function).unwrap();
    let launch = Specialization {
        facts: &[],
        checks: &LaunchChecks::of(&function),
        proven: Proven::default(),
        read_only: &[],
        hints: EntryHints::default(),
        fuse: false,
    };
    let pass = SPECIALIZE.iter().find(|pass| pass.name == name).unwrap();
    pass.run(&mut function, Some(&launch)).unwrap();
    function
}

fn changes(name: &str, text: &str) -> bool {
    after_pass(name, text).to_string() != parse_function(text).unwrap().to_string()
}

/// Runs one block of a function that takes a pointer to `data`, and then `integers`.
fn run(function: &Function, data: &mut [i32], integers: &[u64]) -> Result<(), Fault> {
    let address = data.as_mut_ptr() as u64;
    let region = Region { address, len: size_of_val(data) as u64, writable: true };
    let arguments = [&[address], integers].concat();
    let program = Program::new(function).unwrap();
    // SAFETY: the region is `data`, which is borrowed for the run and holds plain integers.
    unsafe { program.run([1; 3], &arguments, &[region], &Options::new()) }
}

/// The greatest of a tensor's first 8 elements, behind the user's mask `n - position > 0`.
fn maximum_behind_a_difference(signedness: &str) -> String {
    format!(
        "entry @maximum(%data: tile<ptr<i32>>, %n: tile<i64>) {{
          %tensor = make_tensor_view %data, %n : tensor_view<?xi32, strides=[1]>
          %view = make_partition_view %tensor : partition_view<tile=(8), padding_value = zero, tensor_view<?xi32, strides=[1]>>
          %first = constant 0 : tile<i64>
          %tile, %loaded = load_view_tko %view, %first notes<unasked_padding> : tile<8xi32>, token
          %one_n = reshape %n : tile<1xi64>
          %every_n = broadcast %one_n : tile<8xi64>
          %positions = iota : tile<8xi64>
          %left = subi %every_n, %positions notes<wraps> : tile<8xi64>
          %zeros = constant 0 : tile<8xi64>
          %inside = cmpi %left, %zeros greater_than {signedness} : tile<8xi1>
          %least = constant -2147483648 : tile<8xi32>
          %masked = select %inside, %tile, %least : tile<8xi32>
          %greatest = reduce %masked axis=0 identities=[-2147483648] : tile<i32> (%a: tile<i32>, %b: tile<i32>) {{
            %c = maxi %a, %b signed : tile<i32>
            yield %c
          }}
          %stored = store_ptr_tko %data, %greatest : token
          return
        }}"
    )
}

#[test]
fn a_difference_that_wraps_beyond_the_edge_is_no_mask() {
    for signedness in ["signed", "unsigned"] {
        let function = after_pass("padding-in-folds", &maximum_behind_a_difference(signedness));
        // Every element is below the zeros that pad the tile.
        let mut data = [-5, -3, -9];
        run(&function, &mut data, &[3]).unwrap();
        assert_eq!(data[0], -3, "{signedness}");
    }
    assert!(!changes("padding-in-folds", &maximum_behind_a_difference("signed")));
    assert!(changes("padding-in-folds", &maximum_behind_a_difference("unsigned")));
}

#[test]
fn ragged_columns_spare_no_check_on_the_rows_of_a_scatter() {
    let text = r#"entry @scatter(%data: tile<ptr<i32>>, %n: tile<i32>, %column: tile<i32>) {
      %tensor = make_tensor_view %data, %n : tensor_view<4x?xi32, strides=[64,1]>
      %view = make_gather_scatter_view %tensor : gather_scatter_view<tile=(8x8), tensor_view<4x?xi32, strides=[64,1]>, sparse_dim=0>
      %rows = iota : tile<8xi32>
      %count = constant 4 : tile<8xi32>
      %exists = cmpi %rows, %count less_than unsigned : tile<8xi1>
      assert %exists "row out of bounds" notes<spares_padding>
      %zeros = constant 0 : tile<8xi32>
      %checked = select %exists, %rows, %zeros : tile<8xi32>
      %tile = constant 1 : tile<8x8xi32>
      %stored = store_view_tko %tile, %view, %checked, %column : token
      return
    }"#;

    // Rows 4 to 7 do not exist, and neither do the columns with those numbers.
    let function = after_pass("padding-in-checks", text);
    let fault = run(&function, &mut [0; 4 * 64], &[4, 0]).unwrap_err();
    assert!(matches!(fault.kind, FaultKind::Assert { .. }), "{fault}");
    assert!(!changes("padding-in-checks", text));
}
