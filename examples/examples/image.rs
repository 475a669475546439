//! Neighbours and gathers: draws the Mandelbrot set, finds its edges, and writes them as a PNG.
//!
//! `image [FILE]`; the default is `edges.png`.

use cutile_runtime::prelude::*;
use std::{env, error, fs::File, io::BufWriter};

const SIDE: usize = 32;
type Plane<T> = Tile<T, S![SIDE, SIDE]>;

/// The row and the column of each pixel of a tile.
#[tile_fn]
fn pixels([i, j]: [usize; 2]) -> [Plane<i32>; 2] {
    let rows = Tile::<i32, S![SIDE, 1]>::iota() + (i * SIDE) as i32;
    let columns = Tile::<i32, S![1, SIDE]>::iota() + (j * SIDE) as i32;
    [rows.broadcast(), columns.broadcast()]
}

#[tile_kernel]
pub(crate) fn mandelbrot(image: Out<u8, S![SIDE, SIDE]>, zoom: f32) {
    let [rows, columns] = pixels(image.index());
    let re = columns.cast::<f32>() * zoom - 2.2;
    let im = rows.cast::<f32>() * zoom - 1.2;
    let mut x = re;
    let mut y = im;
    let mut steps = Plane::<u8>::zeros();
    for _ in 0..50 {
        steps += (x * x + y * y < 4.0).cast::<u8>();
        (x, y) = (x * x - y * y + re, 2.0 * x * y + im);
    }
    image.store(steps);
}

/// The Sobel filter. Pixels outside the image count as black.
#[tile_kernel]
pub(crate) fn sobel(edges: Out<u8, S![SIDE, SIDE]>, image: &Tensor<u8, 2>) {
    let [rows, columns] = pixels(edges.index());
    let at = |down: i32, right: i32| {
        image.gather_or([rows + down, columns + right], true, 0).cast::<i32>()
    };
    let across = at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1);
    let down = at(1, -1) + 2 * at(1, 0) + at(1, 1) - at(-1, -1) - 2 * at(-1, 0) - at(-1, 1);
    edges.store(((across.abs() + down.abs()) * 8).minimum(255).cast());
}

fn main() -> Result<(), Box<dyn error::Error>> {
    let path = env::args_os().nth(1).unwrap_or("edges.png".into());
    let device = Device::auto()?;
    let [height, width] = [600, 800];
    let mut image = device.zeros([height, width])?;
    let mut edges = device.zeros([height, width])?;
    mandelbrot(&mut image, 2.4 / height as f32).launch(&device)?;
    sobel(&mut edges, &image).launch(&device)?;

    let image = image.to_vec()?;
    let edges = edges.to_vec()?;
    for at in (width..image.len() - width).filter(|at| (1..width - 1).contains(&(at % width))) {
        let line = |middle: usize, step: usize| {
            [middle - step, middle, middle, middle + step].map(|at| i32::from(image[at]))
        };
        let slope = |step, other| {
            line(at + step, other).iter().sum::<i32>() - line(at - step, other).iter().sum::<i32>()
        };
        let strength = slope(1, width).abs() + slope(width, 1).abs();
        assert_eq!(i32::from(edges[at]), (strength * 8).min(255));
    }
    // The origin is in the set, and the corner is far from it.
    assert_eq!((image[300 * width + 550], image[0]), (50, 0));

    let file = File::create(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let mut png =
        png::Encoder::new(BufWriter::new(file), width as u32, height as u32).write_header()?;
    png.write_image_data(&edges)?;
    png.finish()?;
    println!("wrote {}, drawn on {device}", path.display());
    Ok(())
}
