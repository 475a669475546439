//! The methods that built-in types have.
//!
//! A trait of the user's can give any type a method, and nothing tells a call of that from a call of
//! the type's own, but for its name. So a method that is not listed here must turn out to be a helper.
//!
//! A trait's method wins over those that a tile takes by `&self`, such as `sigmoid`. So these are not
//! listed either, and call [`admit_method`](super::admit_method) to show that they have run.

use super::origin::{OURS, head};

/// Of the traits that `core` implements for any type, or for a reference to it.
const OF_ANY: &str = "borrow borrow_mut clone clone_from deref deref_mut into to_owned try_into";

/// Of the traits that many types of `core` implement.
const OF_COMMON_TRAITS: &str = "as_mut as_ref cmp eq ge gt index index_mut into_iter le lt ne \
    partial_cmp";

/// Of the operators.
const OF_OPERATORS: &str = "add add_assign bitand bitand_assign bitor bitor_assign bitxor \
    bitxor_assign div div_assign mul mul_assign neg not rem rem_assign shl shl_assign shr \
    shr_assign sub sub_assign";

/// Of numbers, and nearly all of tiles too.
const OF_NUMBERS: &str = "abs abs_diff add_with assume_multiple_of atan2 bitcast cast cast_with \
    ceil clamp copysign cos cosh count_ones count_zeros div_ceil div_euclid div_with erf erfc exp \
    exp2 exp2_with exp_with floor fract ilog2 is_finite is_infinite is_multiple_of is_nan \
    is_negative is_positive is_power_of_two is_sign_negative is_sign_positive leading_zeros ln \
    log10 log2 max max_with min min_with mul_add mul_add_with mul_high mul_with next_multiple_of \
    next_power_of_two pow powf powi recip rem_euclid rotate_left rotate_right round \
    round_ties_even rsqrt rsqrt_with saturating_add saturating_sub select signum sin sinh sqrt \
    sqrt_with sub_with tan tanh tanh_with to_bits to_f32 trailing_zeros trunc unsigned_abs \
    wrapping_abs wrapping_add wrapping_mul wrapping_neg wrapping_shl wrapping_shr wrapping_sub";

/// Of tiles alone.
const OF_TILES: &str = "all any argmax argmin at broadcast concat cumprod cumsum cumsum_rev \
    extract insert item maximum maximum_with minimum minimum_with mma mma_fast mma_scaled pack \
    permute product reduce reshape scan scan_rev shape sum transpose unpack";

/// Of `Fold`.
const OF_TUPLES: &str = "reduce scan scan_rev";

/// Of our other types: tensors, views, ranges and the like.
const OF_OUR_OTHERS: &str = "add_tile addr as_ptr at bits cast compare_and_swap contains count \
    fetch_add fetch_and fetch_max fetch_min fetch_or fetch_xor flush gather gather_or index \
    is_empty latency len load load_at load_like load_rows load_rows_or load_unchecked mask masked \
    narrow normal offset offsets ordering pad permute read rev scatter scope segments select \
    shape step_by store store_at store_rows stream strides swap tile tiles tma transpose uniform \
    unpadded unroll words write";

/// Of `Option` and `Result`.
const OF_OPTIONS: &str = "and and_then as_deref as_deref_mut as_mut as_mut_slice as_pin_mut \
    as_pin_ref as_ref as_slice cloned copied err expect expect_err filter flatten get_or_insert \
    get_or_insert_default get_or_insert_with insert inspect inspect_err is_err is_err_and is_none \
    is_none_or is_ok is_ok_and is_some is_some_and iter iter_mut map map_err map_or map_or_else \
    ok ok_or ok_or_else or or_else replace take take_if transpose unwrap unwrap_err \
    unwrap_err_unchecked unwrap_or unwrap_or_default unwrap_or_else unwrap_unchecked unzip xor \
    zip";

/// Of arrays and slices.
const OF_SLICES: &str = "align_to align_to_mut array_windows as_array as_chunks as_chunks_mut \
    as_chunks_unchecked as_chunks_unchecked_mut as_flattened as_flattened_mut as_mut_array \
    as_mut_ptr as_mut_ptr_range as_mut_slice as_ptr as_ptr_range as_rchunks as_rchunks_mut \
    as_slice assume_init assume_init_drop assume_init_mut assume_init_ref binary_search \
    binary_search_by binary_search_by_key chunk_by chunk_by_mut chunks chunks_exact \
    chunks_exact_mut chunks_mut clone_from_slice concat contains copy_from_slice copy_within \
    each_mut each_ref element_offset ends_with eq_ignore_ascii_case escape_ascii fill fill_with \
    first first_chunk first_chunk_mut first_mut get get_disjoint_mut get_disjoint_unchecked_mut \
    get_mut get_unchecked get_unchecked_mut into_vec is_ascii is_empty is_sorted is_sorted_by \
    is_sorted_by_key iter iter_mut join last last_chunk last_chunk_mut last_mut len \
    make_ascii_lowercase make_ascii_uppercase map partition_point rchunks rchunks_exact \
    rchunks_exact_mut rchunks_mut repeat reverse rotate_left rotate_right rsplit rsplit_mut \
    rsplitn rsplitn_mut select_nth_unstable select_nth_unstable_by select_nth_unstable_by_key \
    sort sort_by sort_by_cached_key sort_by_key sort_unstable sort_unstable_by \
    sort_unstable_by_key split split_at split_at_checked split_at_mut split_at_mut_checked \
    split_at_mut_unchecked split_at_unchecked split_first split_first_chunk split_first_chunk_mut \
    split_first_mut split_inclusive split_inclusive_mut split_last split_last_chunk \
    split_last_chunk_mut split_last_mut split_mut split_off split_off_first split_off_first_mut \
    split_off_last split_off_last_mut split_off_mut splitn splitn_mut starts_with strip_prefix \
    strip_suffix swap swap_with_slice to_ascii_lowercase to_ascii_uppercase to_vec trim_ascii \
    trim_ascii_end trim_ascii_start utf8_chunks windows write_clone_of_slice \
    write_copy_of_slice";

/// Of `Vec` alone.
const OF_VECTORS: &str = "append as_mut_slice capacity clear dedup dedup_by dedup_by_key drain \
    extend extend_from_slice extend_from_within extract_if insert insert_mut into_boxed_slice \
    into_flattened into_raw_parts leak pop pop_if push push_mut remove reserve reserve_exact \
    resize resize_with retain retain_mut set_len shrink_to shrink_to_fit spare_capacity_mut \
    splice swap_remove truncate try_reserve try_reserve_exact";

/// Of iterators.
const OF_ITERATORS: &str = "all any as_mut_slice as_slice by_ref chain cloned cmp collect copied \
    count cycle enumerate eq filter filter_map find find_map flat_map flatten fold for_each fuse \
    ge gt inspect into_remainder is_sorted is_sorted_by is_sorted_by_key last le len lt map \
    map_while max max_by max_by_key min min_by min_by_key ne next next_back next_if next_if_eq \
    next_if_map next_if_map_mut nth nth_back partial_cmp partition peek peek_mut peekable \
    position product reduce remainder rev rfind rfold rposition scan size_hint skip skip_while \
    step_by sum take take_while try_fold try_for_each try_rfold unzip zip";

/// Of the rest of `core`, as far as a kernel has a use for it: `bool`, `str`, `Ordering` and the like.
const OF_THE_REST: &str = "as_bytes as_str break_value bytes chars continue_value is_break \
    is_continue is_eq is_ge is_gt is_le is_lt is_ne then then_some then_with to_string";

/// Whether the built-in type `ty` has a method `name` of its own.
pub(super) fn is_built_in_method(ty: &str, name: &str) -> bool {
    let lists: &[&str] = match head(ty) {
        "cutile_lang::value::Scalar" => &[OF_NUMBERS, OF_OPERATORS],
        "cutile_lang::value::Tile" => &[OF_NUMBERS, OF_OPERATORS, OF_TILES],
        ours if ours.starts_with(OURS) => &[OF_OUR_OTHERS, OF_COMMON_TRAITS],
        "(" => &[OF_TUPLES, OF_COMMON_TRAITS],
        "[" => &[OF_SLICES, OF_COMMON_TRAITS],
        "alloc::vec::Vec" => &[OF_SLICES, OF_VECTORS, OF_COMMON_TRAITS],
        "core::option::Option" | "core::result::Result" => &[OF_OPTIONS, OF_COMMON_TRAITS],
        _ => &[
            OF_ITERATORS,
            OF_NUMBERS,
            OF_OPERATORS,
            OF_SLICES,
            OF_VECTORS,
            OF_COMMON_TRAITS,
            OF_THE_REST,
        ],
    };
    lists.iter().chain([&OF_ANY]).any(|names| is_among(name, names))
}

/// Whether `name` is one of the words in `names`.
pub(super) fn is_among(name: &str, names: &str) -> bool {
    // This runs for each method that a kernel calls, and most lists do not have it even as a part.
    names.contains(name) && names.split(' ').any(|known| known == name)
}
