//! The text of types, numbers, hints and notes.

use crate::{
    AccessHints, Arch, Assumption, Elem, EntryHints, Lane, Notes, TensorType, TileType, Type,
    ViewKind, ViewType, numeric,
};
use std::fmt::{self, Display, Formatter, from_fn};

/// `items` with `separator` between them.
pub(super) fn join<I>(items: I, separator: &str) -> impl Display
where
    I: IntoIterator<Item: Display> + Clone,
{
    from_fn(move |f| {
        items.clone().into_iter().enumerate().try_for_each(|(index, item)| {
            write!(f, "{}{item}", if index == 0 { "" } else { separator })
        })
    })
}

/// A number, or `?`.
fn maybe(number: &Option<i64>) -> impl Display {
    from_fn(move |f| match number {
        Some(number) => write!(f, "{number}"),
        None => f.write_str("?"),
    })
}

/// A lane, in digits enough to tell it from its neighbours. NaNs differ only in their bits.
pub(super) fn lane(elem: Elem, bits: u64) -> impl Display {
    from_fn(move |f| match elem {
        Elem::I1 => write!(f, "{}", bits != 0),
        _ if elem.is_int() => write!(f, "{}", numeric::sign_extend(elem, bits)),
        _ => match numeric::float_value(elem, bits) {
            value if value.is_nan() => write!(f, "nan({bits:#x})"),
            value if elem == Elem::F64 => write!(f, "{value:?}"),
            value => write!(f, "{:?}", value as f32),
        },
    })
}

/// The lanes of a constant: one for all, or a list.
pub(super) fn lanes(elem: Elem, lanes: &[u64]) -> impl Display {
    from_fn(move |f| match lanes {
        &[bits] => write!(f, "{}", lane(elem, bits)),
        _ => write!(f, "[{}]", join(lanes.iter().map(|&bits| lane(elem, bits)), ", ")),
    })
}

impl Display for Elem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Display for Lane {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Num(elem) => write!(f, "{elem}"),
            Self::Ptr(elem) => write!(f, "ptr<{elem}>"),
        }
    }
}

impl Display for TileType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("tile<")?;
        self.shape.iter().try_for_each(|extent| write!(f, "{extent}x"))?;
        write!(f, "{}>", self.lane)
    }
}

impl Display for TensorType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("tensor_view<")?;
        self.shape.iter().try_for_each(|extent| write!(f, "{}x", maybe(extent)))?;
        write!(f, "{}, strides=[{}]>", self.elem, join(self.strides.iter().map(maybe), ","))
    }
}

impl Display for ViewType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tile = join(&self.tile, "x");
        match &self.kind {
            ViewKind::Partition => write!(f, "partition_view<tile=({tile})")?,
            ViewKind::Strided(steps) => {
                write!(f, "strided_view<tile=({tile}), traversal_strides=[{}]", join(steps, ","))?;
            }
            ViewKind::GatherScatter(_) => write!(f, "gather_scatter_view<tile=({tile})")?,
        }
        if let Some(padding) = self.padding {
            write!(f, ", padding_value = {}", padding.name())?;
        }
        write!(f, ", {}", self.tensor)?;
        if !self.axes.iter().copied().eq(0..self.tile.len() as u32) {
            write!(f, ", dim_map=[{}]", join(&self.axes, ", "))?;
        }
        if let ViewKind::GatherScatter(axis) = self.kind {
            write!(f, ", sparse_dim={axis}")?;
        }
        f.write_str(">")
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token => f.write_str("token"),
            Self::Tile(tile) => tile.fmt(f),
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::View(view) => view.fmt(f),
        }
    }
}

impl Display for Assumption {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::DivBy { divisor, every: None, along: None } => write!(f, "div_by<{divisor}>"),
            Self::DivBy { divisor, every, along } => {
                write!(f, "div_by<{divisor}, every {} along {}>", maybe(every), maybe(along))
            }
            Self::Bounded { min, max } => write!(f, "bounded<{}, {}>", maybe(min), maybe(max)),
            Self::SameElements(runs) => write!(f, "same_elements<[{}]>", join(runs, ", ")),
        }
    }
}

/// One set of hints: `sm_90 = {latency = 3}`.
fn hints(f: &mut Formatter<'_>, arch: Option<Arch>, items: &[Option<String>]) -> fmt::Result {
    let arch = arch.map_or_else(|| "default".into(), |arch| arch.to_string());
    write!(f, "{arch} = {{{}}}", join(items.iter().flatten(), ", "))
}

impl Display for AccessHints {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let allow_tma = self.allow_tma.map(|allow| format!("allow_tma = {allow}"));
        hints(f, self.arch, &[allow_tma, self.latency.map(|n| format!("latency = {n}"))])
    }
}

impl Display for EntryHints {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let items = [
            self.ctas.map(|n| format!("ctas = {n}")),
            self.occupancy.map(|n| format!("occupancy = {n}")),
            self.worker_warps.map(|n| format!("worker_warps = {n}")),
        ];
        hints(f, self.arch, &items)
    }
}

impl Display for Notes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            space,
            fresh_space,
            covers,
            wraps,
            unasked_padding,
            spares_padding,
            deferrable,
            moves_lanes,
            finds_padding,
            places_padding,
            finds_data,
            finds_combined,
            pads_as_condition,
            original,
            ends,
            mark,
            check,
            jump,
            update,
        } = *self;
        let items = [
            space.map(|n| format!("space = {n}")),
            fresh_space.map(|n| format!("fresh_space = {n}")),
            covers.then(|| "covers".into()),
            wraps.then(|| "wraps".into()),
            unasked_padding.then(|| "unasked_padding".into()),
            spares_padding.then(|| "spares_padding".into()),
            deferrable.then(|| "deferrable".into()),
            moves_lanes.then(|| "moves_lanes".into()),
            finds_padding.map(|axis| format!("finds_padding = {axis}")),
            places_padding.map(|axis| format!("places_padding = {axis}")),
            finds_data.map(|axes| format!("finds_data = {axes}")),
            finds_combined.map(|side| format!("finds_combined = {side}")),
            pads_as_condition.then(|| "pads_as_condition".into()),
            original.map(|n| format!("original = {n}")),
            ends.then(|| "ends".into()),
            mark.map(|mark| format!("mark = {}", mark.name())),
            check.map(|n| format!("check = {n}")),
            jump.map(|n| format!("jump = {n}")),
            update.map(|n| format!("update = {n}")),
        ];
        write!(f, "{}", join(items.iter().flatten(), ", "))
    }
}
