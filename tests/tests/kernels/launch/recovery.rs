//! A failed check costs one error, and leaves the device and all other tensors usable.

use cutile_runtime::{Event, Fault, FaultKind, Graph, Ordering, prelude::*};
use tests::on_both_devices;

const ROWS: usize = 10;
const WIDTH: usize = 32;
const TOKENS: usize = 4;
const LOOKUP_LINE: u32 = line!() + 6;

/// Row `i` of the output is the row of `table` that `ids[i]` names.
#[tile_kernel]
fn embed(y: Out<i32, S![1, WIDTH]>, table: &Tensor<i32, 2>, ids: &Tensor<i32, 1>) {
    let id = ids.at([y.index()[0]]) as usize;
    y.store(table.tiles().load([id, 0]));
}

#[tile_kernel]
fn double(y: Out<i32, S![1, WIDTH]>, x: &Tensor<i32, 2>) {
    y.store(2 * x.load_like(&y));
}

/// A server's tensors for one request at a time.
struct Server {
    device: Device,
    ids: Tensor<i32, 1>,
    y: Tensor<i32, 2>,
}

fn table(device: &Device) -> Result<Tensor<i32, 2>, Error> {
    device.tensor([ROWS, WIDTH], &Vec::from_iter(0..(ROWS * WIDTH) as i32))
}

fn rows(ids: [i32; TOKENS]) -> Vec<i32> {
    ids.iter()
        .flat_map(|id| (0..WIDTH as i32).map(move |column| id * WIDTH as i32 + column))
        .collect()
}

impl Server {
    /// On a stream of its own, where no other test's wait can take its faults.
    fn new(device: &Device) -> Result<Self, Error> {
        let device = device.new_stream()?;
        Ok(Self { ids: device.zeros([TOKENS])?, y: device.zeros([TOKENS, WIDTH])?, device })
    }

    fn launch(&mut self, table: &Tensor<i32, 2>, ids: [i32; TOKENS]) -> Result<(), Error> {
        self.ids.copy_from_slice(&ids)?;
        embed(&mut self.y, table, &self.ids).launch(&self.device)
    }

    fn capture(&mut self, table: &Tensor<i32, 2>) -> Result<Graph, Error> {
        self.device.capture(|device| embed(&mut self.y, table, &self.ids).launch(device))
    }
}

#[track_caller]
fn fault_of<T>(outcome: Result<T, Error>) -> Fault {
    let error = outcome.err().expect("a check should have failed");
    let fault = error.fault().unwrap_or_else(|| panic!("{error}"));
    assert_eq!((fault.kind(), fault.is_context_lost()), (FaultKind::FailedCheck, false), "{error}");
    fault.clone()
}

#[track_caller]
fn expect_bad_token<T>(outcome: Result<T, Error>, token: usize) {
    let fault = fault_of(outcome);
    assert_eq!((fault.kernel(), fault.block()), (Some("embed"), Some([token, 0, 0])), "{fault}");
    assert_eq!(fault.location().map(|(file, line, _)| (file, line)), Some((file!(), LOOKUP_LINE)));
    assert!(fault.message().contains("out of bounds along axis 0 of `table`"), "{fault}");
}

/// Adds to each element of `y` in turn, until `x` has a negative number. Neither loop ends by itself.
#[tile_kernel]
fn until_negative(y: Band<i32, S![1], 0>, x: &Tensor<i32, 1>) {
    for round in 0..usize::MAX {
        let mut turn = 0;
        loop {
            let place = 2 * round + turn;
            let number = x.at([place]);
            assert!(number >= 0);
            y.tile(place).store(y.tile(place).load() + number);
            turn += 1;
            if turn == 2 {
                break;
            }
        }
    }
}

#[tile_kernel]
fn quotients(y: Out<i32, S![8, 64]>, x: &Tensor<i32, 2>) {
    y.store(60 / x.load_like(&y));
}

/// Block 1 waits for block 0 to publish `x[at[0]]`.
#[tile_kernel]
fn relay(published: Atomic<i32, 1>, x: &Tensor<i32, 1>, at: &Tensor<usize, 1>) {
    let published = published.ordering(Ordering::AcqRel);
    if block_index()[0] == 0 {
        published.store([0], x.at([at.at([0])]));
    } else {
        while published.load([0]) == 0 {}
        published.store([1], published.load([0]));
    }
}

#[tile_kernel]
fn fail_in(count: Atomic<i32, 1>, block: &Tensor<usize, 1>) {
    let [x, y, z] = block_index();
    if x == block.at([0]) && y == block.at([1]) && z == block.at([2]) {
        panic!("this block");
    }
    count.fetch_add([0], 1);
}

on_both_devices! {
    fn a_token_past_the_table_is_an_error_and_the_next_request_is_right(device) {
        let table = table(device)?;
        let mut server = Server::new(device)?;
        for bad in [ROWS as i32, -1, i32::MAX] {
            server.y.fill(-7)?;
            expect_bad_token(server.launch(&table, [0, 1, bad, 3]).and_then(|()| server.y.to_vec()), 2);
            assert_eq!(server.y.to_vec()?[2 * WIDTH..3 * WIDTH], [-7; WIDTH]);
            server.launch(&table, [9, 0, 4, 4])?;
            assert_eq!(server.y.to_vec()?, rows([9, 0, 4, 4]));
        }
    }

    fn a_block_that_fails_in_loops_has_no_later_effect_and_ends(device) {
        let device = device.new_stream()?;
        let x = device.tensor([8], &[1, 2, 3, -1, 5, 6, 7, 8])?;
        let mut y = device.zeros([8])?;
        let fault = fault_of(until_negative(&mut y, &x).launch(&device).and_then(|()| device.synchronize()));
        assert!(fault.message().contains("number >= 0"), "{fault}");
        assert_eq!(y.to_vec()?, [1, 2, 3, 0, 0, 0, 0, 0]);
    }

    fn one_lane_that_fails_stops_its_whole_block(device) {
        let device = device.new_stream()?;
        let mut divisors = vec![2; 16 * 64];
        divisors[13 * 64 + 57] = 0;
        let x = device.tensor([16, 64], &divisors)?;
        let mut y = device.zeros([16, 64])?;
        let fault = fault_of(quotients(&mut y, &x).launch(&device).and_then(|()| y.to_vec()));
        assert_eq!((fault.message(), fault.block()), ("attempt to divide by zero", Some([1, 0, 0])));
        assert_eq!(y.to_vec()?, [[30; 8 * 64], [0; 8 * 64]].concat());
    }

    fn a_block_that_waits_for_a_failed_one_gives_up(device) {
        let device = device.new_stream()?;
        let x = device.full([3], 5)?;
        let run = |at: usize| {
            let mut published = device.zeros([2])?;
            relay(&mut published, &x, &device.full([1], at)?).grid([2, 1, 1]).launch(&device)?;
            published.to_vec()
        };
        assert_eq!(fault_of(run(3)).block(), Some([0; 3]));
        assert_eq!(run(2)?, [5, 5]);
    }

    fn a_fault_names_its_block_along_each_axis(device) {
        let device = device.new_stream()?;
        let block = device.tensor([3], &[258, 2, 1])?;
        let mut count = device.zeros([1])?;
        let launched = fail_in(&mut count, &block).grid([260, 3, 2]).launch(&device);
        assert_eq!(fault_of(launched.and_then(|()| device.synchronize())).block(), Some([258, 2, 1]));
    }
}

const GOOD: [i32; TOKENS] = [1, 2, 3, 4];
const BAD: [i32; TOKENS] = [1, 99, 3, 4];

#[test]
#[ignore = "needs a GPU"]
fn an_event_reports_only_the_launches_before_it() -> Result<(), Error> {
    let device = Device::cuda(0)?;
    let table = table(&device)?;
    let mut server = Server::new(&device)?;
    let mut request = |ids| -> Result<Event, Error> {
        server.launch(&table, ids)?;
        server.device.event()
    };
    let events = [request(GOOD)?, request(BAD)?, request(GOOD)?, request([0, 0, 0, 99])?];
    events[0].synchronize()?;
    expect_bad_token(events[1].synchronize(), 1);
    events[1].synchronize()?;
    events[2].synchronize()?;
    expect_bad_token(events[3].synchronize(), 3);
    server.device.synchronize()
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_follows_its_outputs_to_other_streams_and_goes_nowhere_else() -> Result<(), Error> {
    let device = Device::cuda(0)?;
    let table = table(&device)?;
    let [mut first, mut second, mut other] =
        [Server::new(&device)?, Server::new(&device)?, Server::new(&device)?];
    first.launch(&table, BAD)?;
    double(&mut second.y, &first.y).launch(&second.device)?;
    other.launch(&table, GOOD)?;
    assert_eq!(other.y.to_vec()?, rows(GOOD));
    let mut pinned = second.device.pinned(TOKENS * WIDTH)?;
    second.device.download(&mut pinned, &second.y)?;
    expect_bad_token(pinned.as_mut_slice(), 1);
    first.device.synchronize()?;

    // The stream that failed is gone by the time that anything waits.
    first.ids.copy_from_slice(&BAD)?;
    embed(&mut first.y, &table, &first.ids).launch(&device.new_stream()?)?;
    expect_bad_token(first.y.to_vec(), 1);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn another_librarys_stream_reports_at_the_next_launch_if_that_library_waits() -> Result<(), Error> {
    let device = Device::cuda(0)?;
    let table = table(&device)?;
    let mut server = Server::new(&device)?;
    let theirs = device.cuda_stream()?.context().new_stream().unwrap();
    let mut launch = |ids: [i32; TOKENS]| {
        server.ids.copy_from_slice(&ids)?;
        embed(&mut server.y, &table, &server.ids).launch(&Device::from_cuda_stream(&theirs)?)?;
        theirs.synchronize().unwrap();
        Ok(())
    };
    launch(BAD)?;
    expect_bad_token(launch(GOOD), 1);
    launch(GOOD)?;
    assert_eq!(server.y.to_vec()?, rows(GOOD));
    Ok(())
}

/// Two streams serve requests at once, directly and by graphs, and each replays the other's graph too.
fn serve(launches: usize) -> Result<(), Error> {
    let device = Device::cuda(0)?;
    let table = table(&device)?;
    let mut servers = [Server::new(&device)?, Server::new(&device)?];
    let graphs = [servers[0].capture(&table)?, servers[1].capture(&table)?];
    let streams = [servers[0].device.clone(), servers[1].device.clone()];
    let mut random = fastrand::Rng::with_seed(1);
    let mut errors = 0;
    for round in 0..launches / 2 {
        let mut requests = Vec::new();
        let swapped = random.usize(..2);
        for (which, server) in servers.iter_mut().enumerate() {
            let mut ids = [(); TOKENS].map(|()| random.i32(0..ROWS as i32));
            let bad = (round % 10 == 3 * which).then(|| random.usize(..TOKENS));
            bad.inspect(|&token| {
                ids[token] = random.i32(ROWS as i32..) * random.choice([1, -1]).unwrap()
            });
            server.ids.copy_from_slice(&ids)?;
            let stream = &streams[which ^ swapped];
            match random.bool() {
                true => graphs[which].launch(stream)?,
                false => embed(&mut server.y, &table, &server.ids).launch(stream)?,
            }
            requests.push((stream, ids, bad));
        }
        let outcomes = Vec::from_iter(requests.iter().map(|(stream, ..)| stream.synchronize()));
        for ((server, (_, ids, bad)), outcome) in servers.iter().zip(requests).zip(outcomes) {
            match bad {
                Some(token) => expect_bad_token(outcome, token),
                None => assert_eq!(outcome.and_then(|()| server.y.to_vec())?, rows(ids)),
            }
            errors += usize::from(bad.is_some());
        }
    }
    assert_eq!(errors, launches / 10);
    device.synchronize()
}

#[test]
#[ignore = "needs a GPU"]
fn ten_thousand_launches_give_exactly_the_right_errors_and_results() -> Result<(), Error> {
    serve(10_000)
}

/// Few enough for `compute-sanitizer`.
#[test]
#[ignore = "needs a GPU"]
fn a_sample_of_those_launches() -> Result<(), Error> {
    serve(200)
}
