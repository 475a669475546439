//! Extents that are computed from const generics.

use cutile_runtime::{prelude::*, shape::Dim};

#[tile_struct]
#[derive(Clone, Copy)]
struct Halves<const N: usize> {
    low: Tile<i32, S![N / 2]>,
    high: Tile<i32, S![N / 2]>,
}

#[tile_fn]
impl<const N: usize> Halves<N> {
    fn of(t: Tile<i32, S![N]>) -> Self {
        Self { low: t.extract([0]), high: t.extract([1]) }
    }

    fn difference(self) -> Tile<i32, S![N / 2]> {
        self.high - self.low
    }
}

#[tile_fn]
fn doubled<D: Dim>(t: Tile<i32, S![<D as Dim>::EXTENT]>) -> Tile<i32, S![<D as Dim>::EXTENT]> {
    t + t
}

#[tile_kernel]
fn halves<const N: usize>(y: Out<i32, S![N / 2]>, x: &Tensor<i32, 1>) {
    let t = x.tiles::<S![N]>().load(y.index());
    assert!(t.extract::<S![N / 2]>([0]) >= 0);
    y.store(doubled(Halves::<N>::of(t).difference()));
}

#[tile_kernel]
fn table<const M: usize, const N: usize>(y: Out<i32, S![2 * M * (N + N - 4)]>) {
    let rows = Tile::<i32, S![M * 2, 1]>::iota();
    let columns = Tile::<i32, S![1, { N + N - 4 }]>::iota();
    let sums: Tile<i32, S![2 * M, N + N - 4]> = 10 * rows + columns;
    y.store(sums.reshape());
}

const WIDTH: usize = 8;

#[tile_kernel]
fn of_a_constant<const N: usize>(y: Out<i32, S![N, WIDTH / 2]>) {
    y.store(Tile::<i32, S![N, 4]>::iota());
}

#[tile_kernel]
fn quotient<const A: usize, const B: usize, const USED: bool>(y: Out<i32, S![1]>) {
    if USED {
        y.store(Tile::<i32, S![A / B]>::iota().sum::<0>());
    }
}

tests::on_both_devices! {
    fn half_an_extent_is_an_extent(device) {
        let xs = Vec::from_iter((0..16).map(|i| i * i));
        let x = device.tensor([16], &xs)?;
        let expected = |n: usize| {
            let of_tile = |t: &[i32]| Vec::from_iter((0..n / 2).map(|i| 2 * (t[n / 2 + i] - t[i])));
            Vec::from_iter(xs.chunks(n).flat_map(of_tile))
        };
        let mut y = device.zeros([8])?;
        halves::<2>(&mut y, &x).launch(device)?;
        assert_eq!(y.to_vec()?, expected(2));
        halves::<8>(&mut y, &x).launch(device)?;
        assert_eq!(y.to_vec()?, expected(8));
    }

    fn all_four_operators_nest_and_broadcast(device) {
        let mut y = device.zeros([8])?;
        table::<1, 4>(&mut y).launch(device)?;
        assert_eq!(y.to_vec()?, [0, 1, 2, 3, 10, 11, 12, 13]);
    }

    fn arithmetic_on_a_const_item_gives_a_plain_number(device) {
        let mut y = device.zeros([2, 4])?;
        of_a_constant::<2>(&mut y).launch(device)?;
        assert_eq!(y.to_vec()?, Vec::from_iter(0..8));
    }

    fn a_bad_extent_is_refused_only_where_it_is_reached(device) {
        let mut y = device.zeros([1])?;
        quotient::<8, 0, false>(&mut y).launch(device)?;
        let refusals = [
            (quotient::<1, 2, true>(&mut y).launch(device), "[0]"),
            (quotient::<8, 0, true>(&mut y).launch(device), "[0]"),
            (quotient::<12, 2, true>(&mut y).launch(device), "[6]"),
        ];
        for (refusal, shape) in refusals {
            let message = refusal.unwrap_err().to_string();
            assert!(message.contains(&format!("but this shape is {shape}")), "{message}");
            assert!(message.contains("S![A / B]"), "{message}");
        }
    }
}
