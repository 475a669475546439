//! Every op, defined once: its name, number, first version, effect, type rule and encoding.
//!
//! A row reads, from left to right:
//!
//! ```text
//! AddF      "addf"    2            V13_1      Pure      Float(2),    [ONE, FLUSH, NEAREST, Operands(2)];
//! variant   in text   in bytecode  since      Effect    Rule         Fields, in the order of the encoding
//! ```
//!
//! So `addf` has one result, may flush subnormals to zero, rounds to nearest unless told otherwise,
//! and takes two operands.

use super::{Effect, Field, Field::*, Flag, OpInfo, Rule::*};
use crate::{Rounding as Round, Version::*};

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $code:literal $since:ident $effect:ident $rule:expr, [$($field:expr),*];)*) => {
        /// The kind of an instruction. Each variant lists its operands where their order is not plain.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Opcode {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $op,)*
        }

        static TABLE: &[OpInfo] = &[$(OpInfo {
            name: $name,
            code: $code,
            since: $since,
            effect: Effect::$effect,
            rule: $rule,
            fields: &[$($field),*],
        }),*];

        impl Opcode {
            /// Every op.
            pub const ALL: &[Self] = &[$(Self::$op),*];

            /// The op that a number in bytecode stands for.
            pub const fn from_code(code: u64) -> Option<Self> {
                match code { $($code => Some(Self::$op),)* _ => None }
            }

            /// Its row of the table.
            pub fn info(self) -> &'static OpInfo {
                &TABLE[self as usize]
            }
        }
    };
}

// Short names for the fields that many rows have.
const ONE: Field = Results(1);
const FLUSH: Field = Flags(V13_1, &[Flag::Flush]);
const NAN_FLUSH: Field = Flags(V13_1, &[Flag::PropagateNan, Flag::Flush]);
const TOKEN: Field = Flags(V13_1, &[Flag::Token]);
const MASK_TOKEN: Field = Flags(V13_1, &[Flag::Mask, Flag::Token]);
const VIEW_ACCESS: Field = Flags(V13_1, &[Flag::Scope, Flag::Hints, Flag::Token]);
const NEAREST: Field = Rounding { since: V13_1, default: Round::NearestEven };
const WRAP: Field = Overflow(V13_1);
const ALL: Field = OperandList(0);

ops! {
    AbsF "absf" 0 V13_1 Pure Float(1), [ONE, Operands(1)];
    AddF "addf" 2 V13_1 Pure Float(2), [ONE, FLUSH, NEAREST, Operands(2)];
    /// The numerator, then the denominator.
    Atan2 "atan2" 110 V13_2 Pure Float(2), [ONE, Operands(2)];
    Ceil "ceil" 13 V13_1 Pure Float(1), [ONE, Operands(1)];
    Cos "cos" 18 V13_1 Pure Float(1), [ONE, Operands(1)];
    Cosh "cosh" 19 V13_1 Pure Float(1), [ONE, Operands(1)];
    DivF "divf" 20 V13_1 Pure Float(2), [ONE, FLUSH, NEAREST, Operands(2)];
    Exp "exp" 23 V13_1 Pure Float(1), [ONE, Rounding { since: V13_3, default: Round::Full }, Operands(1)];
    Exp2 "exp2" 24 V13_1 Pure Float(1), [ONE, FLUSH, Operands(1)];
    Floor "floor" 39 V13_1 Pure Float(1), [ONE, Operands(1)];
    Fma "fma" 40 V13_1 Pure Float(3), [ONE, FLUSH, NEAREST, Operands(3)];
    Log "log" 63 V13_1 Pure Float(1), [ONE, Operands(1)];
    Log2 "log2" 64 V13_1 Pure Float(1), [ONE, Operands(1)];
    MaxF "maxf" 69 V13_1 Pure Float(2), [ONE, NAN_FLUSH, Operands(2)];
    MinF "minf" 71 V13_1 Pure Float(2), [ONE, NAN_FLUSH, Operands(2)];
    MulF "mulf" 76 V13_1 Pure Float(2), [ONE, FLUSH, NEAREST, Operands(2)];
    NegF "negf" 79 V13_1 Pure Float(1), [ONE, Operands(1)];
    PowF "fpowf" 84 V13_1 Pure Float(2), [ONE, Operands(2)];
    /// A float base and a signed integer exponent.
    PowI "fpowi" 121 V13_4 Pure Special, [ONE, Operands(2)];
    RemF "remf" 89 V13_1 Pure Float(2), [ONE, Operands(2)];
    Rsqrt "rsqrt" 93 V13_1 Pure Float(1), [ONE, FLUSH, Operands(1)];
    Sin "sin" 98 V13_1 Pure Float(1), [ONE, Operands(1)];
    Sinh "sinh" 99 V13_1 Pure Float(1), [ONE, Operands(1)];
    Sqrt "sqrt" 100 V13_1 Pure Float(1), [ONE, FLUSH, NEAREST, Operands(1)];
    SubF "subf" 103 V13_1 Pure Float(2), [ONE, FLUSH, NEAREST, Operands(2)];
    Tan "tan" 105 V13_1 Pure Float(1), [ONE, Operands(1)];
    Tanh "tanh" 106 V13_1 Pure Float(1), [ONE, Rounding { since: V13_2, default: Round::Full }, Operands(1)];

    AbsI "absi" 1 V13_1 Pure Int(1), [ONE, Operands(1)];
    AddI "addi" 3 V13_1 Pure Int(2), [ONE, WRAP, Operands(2)];
    AndI "andi" 4 V13_1 Pure Int(2), [ONE, Operands(2)];
    DivI "divi" 21 V13_1 Partial Int(2), [ONE, Signed, Rounding { since: V13_1, default: Round::Zero }, Operands(2)];
    MaxI "maxi" 70 V13_1 Pure Int(2), [ONE, Signed, Operands(2)];
    MinI "mini" 72 V13_1 Pure Int(2), [ONE, Signed, Operands(2)];
    /// The high half of the unsigned product.
    MulHiI "mulhii" 77 V13_1 Pure Int(2), [ONE, Operands(2)];
    MulI "muli" 78 V13_1 Pure Int(2), [ONE, WRAP, Operands(2)];
    NegI "negi" 80 V13_1 Pure Int(1), [ONE, Overflow(V13_2), Operands(1)];
    OrI "ori" 82 V13_1 Pure Int(2), [ONE, Operands(2)];
    RemI "remi" 90 V13_1 Partial Int(2), [ONE, Signed, Operands(2)];
    ShlI "shli" 96 V13_1 Pure Int(2), [ONE, WRAP, Operands(2)];
    ShrI "shri" 97 V13_1 Pure Int(2), [ONE, Signed, Operands(2)];
    SubI "subi" 104 V13_1 Pure Int(2), [ONE, WRAP, Operands(2)];
    XorI "xori" 108 V13_1 Pure Int(2), [ONE, Operands(2)];

    CmpF "cmpf" 14 V13_1 Pure Special, [ONE, Predicate, Ordered, Operands(2)];
    CmpI "cmpi" 15 V13_1 Pure Special, [ONE, Predicate, Signed, Operands(2)];
    /// The condition, the value where it holds, the value where it does not.
    Select "select" 95 V13_1 Pure Special, [ONE, Operands(3)];

    Bitcast "bitcast" 9 V13_1 Pure Convert, [ONE, Operands(1)];
    ExtI "exti" 37 V13_1 Pure Convert, [ONE, Signed, Operands(1)];
    FToF "ftof" 42 V13_1 Pure Convert, [ONE, NEAREST, Operands(1)];
    FToI "ftoi" 43 V13_1 Pure Convert,
        [ONE, Flags(V13_4, &[Flag::Saturate]), Signed, Rounding { since: V13_1, default: Round::IntToZero }, Operands(1)];
    IToF "itof" 59 V13_1 Pure Convert, [ONE, Signed, NEAREST, Operands(1)];
    IntToPtr "int_to_ptr" 51 V13_1 Pure Convert, [ONE, Operands(1)];
    PtrToInt "ptr_to_int" 86 V13_1 Pure Convert, [ONE, Operands(1)];
    PtrToPtr "ptr_to_ptr" 87 V13_1 Pure Convert, [ONE, Operands(1)];
    TruncI "trunci" 107 V13_1 Pure Convert, [ONE, WRAP, Operands(1)];

    Broadcast "broadcast" 11 V13_1 Pure Special, [ONE, Operands(1)];
    Cat "cat" 12 V13_1 Pure Special, [ONE, Axis, Operands(2)];
    Constant "constant" 16 V13_1 Pure Special, [ONE, Field::Constant];
    /// The tile, then the number of the slice along each axis.
    Extract "extract" 38 V13_1 Partial Special, [ResultList, ALL];
    /// The slice, the tile, then the number of the slice along each axis.
    Insert "insert" 118 V13_4 Partial Special, [ResultList, ALL];
    Iota "iota" 58 V13_1 Pure Special, [ONE];
    Pack "pack" 111 V13_3 Pure Special, [ONE, Operands(1)];
    Permute "permute" 83 V13_1 Pure Special, [ONE, Permutation, Operands(1)];
    Reshape "reshape" 91 V13_1 Pure Special, [ONE, Operands(1)];
    Unpack "unpack" 112 V13_3 Pure Special, [ONE, Operands(1)];

    /// Left, right, accumulator.
    MmaF "mmaf" 73 V13_1 Pure Special, [ONE, Flags(V13_3, &[Flag::FastAccumulate]), Operands(3)];
    /// Left, right, accumulator, left scales, right scales.
    MmaScaled "mmaf_scaled" 114 V13_3 Pure Special, [ONE, Operands(5)];
    /// Left, right, accumulator.
    MmaI "mmai" 74 V13_1 Pure Special, [ONE, Signed, RhsSigned, Operands(3)];
    /// The region takes two scalars for each operand, and the results lack the axis.
    Reduce "reduce" 88 V13_1 Regions Special, [ResultList, Axis, Identities, ALL, Regions(1)];
    /// The region takes two scalars for each operand.
    Scan "scan" 94 V13_1 Regions Special, [ResultList, Axis, Reverse, Identities, ALL, Regions(1)];

    Assert "assert" 5 V13_1 Pinned Special, [Text, Operands(1)];
    Assume "assume" 6 V13_1 Partial Special, [ONE, Assumption, Operands(1)];
    /// The results of the innermost loop, which is a `loop`.
    Break "break" 10 V13_1 Terminator Special, [ResultList, ALL];
    /// The carried values of the innermost loop.
    Continue "continue" 17 V13_1 Terminator Special, [ResultList, ALL];
    /// Start, end, step, then the carried values. The region takes the counter, then the carried values.
    For "for" 41 V13_1 Regions Special, [ResultList, Flags(V13_2, &[Flag::UnsignedBounds]), ALL, Regions(1)];
    If "if" 50 V13_1 Regions Special, [ResultList, Operands(1), Regions(2)];
    /// The carried values. The results are what `break` gives, and may have other types.
    Loop "loop" 65 V13_1 Regions Special, [ResultList, ALL, Regions(1)];
    Return "return" 92 V13_1 Terminator Special, [ResultList, ALL];
    Yield "yield" 109 V13_1 Terminator Special, [ResultList, ALL];

    BlockCount "get_num_tile_blocks" 46 V13_1 Pure Special, [Results(3)];
    BlockId "get_tile_block_id" 48 V13_1 Pure Special, [Results(3)];
    LaunchDependents "gdc_launch_dependents_tko" 119 V13_4 Write Special, [ONE, TOKEN, Optional];
    WaitForDependencies "gdc_wait_tko" 120 V13_4 Write Special, [ONE, TOKEN, Optional];
    /// Before 13.2 it neither takes nor gives a token.
    Print "print_tko" 85 V13_1 Write Special, [ResultList, Flags(V13_2, &[Flag::Token]), Text, ALL, Optional];

    Alloca "alloca" 113 V13_3 Pinned Special, [ONE, Flags(V13_1, &[Flag::Shared]), Allocation];
    GetGlobal "get_global" 44 V13_1 Pure Special, [ONE, Text];
    JoinTokens "join_tokens" 60 V13_1 Pure Special, [ResultList, ALL];
    MakeToken "make_token" 68 V13_1 Pure Special, [ONE];
    AliasFence "memory_fence_alias_tko" 122 V13_4 Write Special, [ONE, Operands(1)];
    /// Pointers, and signed distances in elements.
    Offset "offset" 81 V13_1 Pure Special, [ONE, Operands(2)];
    /// Pointers, expected values, new values.
    AtomicCas "atomic_cas_tko" 7 V13_1 Write Special, [Results(2), MASK_TOKEN, Order, Scope, Operands(3), Optional];
    /// Pointers, values.
    AtomicRmw "atomic_rmw_tko" 8 V13_1 Write Special, [Results(2), MASK_TOKEN, Order, Scope, Mode, Operands(2), Optional];
    LoadPtr "load_ptr_tko" 61 V13_1 Read Special,
        [Results(2), Flags(V13_1, &[Flag::Scope, Flag::Hints, Flag::Mask, Flag::Padding, Flag::Token]), Order, Scope, Hints, Operands(1), Optional];
    /// Pointers, values.
    StorePtr "store_ptr_tko" 101 V13_1 Write Special,
        [ONE, Flags(V13_1, &[Flag::Scope, Flag::Hints, Flag::Mask, Flag::Token]), Order, Scope, Hints, Operands(2), Optional];

    /// The base pointer, the unknown extents, the unknown strides.
    MakeTensor "make_tensor_view" 67 V13_1 Pure Special, [ResultList, Operands(1), ExtentsAndStrides];
    MakePartition "make_partition_view" 66 V13_1 Pure Special, [ONE, Operands(1)];
    MakeStrided "make_strided_view" 116 V13_3 Pure Special, [ONE, Operands(1)];
    MakeGatherScatter "make_gather_scatter_view" 115 V13_3 Pure Special, [ONE, Operands(1)];
    IndexSpaceShape "get_index_space_shape" 45 V13_1 Pure Special, [ResultList, Operands(1)];
    TensorShape "get_tensor_shape" 47 V13_1 Pure Special, [ResultList, Operands(1)];
    /// The view, the indices, the tile.
    AtomicView "atomic_red_view_tko" 117 V13_3 Write Special,
        [ResultList, TOKEN, Order, Scope, Mode, InBounds(V13_5), Operands(1), OperandList(1), Operands(1), Optional];
    /// The view, the indices.
    LoadView "load_view_tko" 62 V13_1 Read Special,
        [ResultList, VIEW_ACCESS, Order, Scope, Hints, InBounds(V13_4), Operands(1), ALL, Optional];
    /// The tile, the view, the indices.
    StoreView "store_view_tko" 102 V13_1 Write Special,
        [ResultList, VIEW_ACCESS, Order, Scope, Hints, InBounds(V13_4), Operands(2), ALL, Optional];
}
