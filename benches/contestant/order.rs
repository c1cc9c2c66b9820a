//! The record of all rows, in each format. `benches/schemas` describes the binary ones.

const STATUSES: [&str; 4] = ["new", "paid", "packed", "shipped"];
const MIDNIGHT_MILLIS: u64 = 1_798_848_000_000;
/// A zero and the id 1.
const FRAME: [u8; 5] = [0, 0, 0, 0, 1];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Avro,
    Protobuf,
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// The note pads the order to `json_bytes` as JSON. One too small for all fields has only its id.
pub fn order(
    format: Format,
    id: u64,
    customer: &str,
    json_bytes: usize,
    random: &mut fastrand::Rng,
) -> Vec<u8> {
    let (quantity, cents) = (random.u64(1..20), random.u32(100..200_000));
    let (millis, status) = (random.u64(..86_400_000), random.usize(..4));
    let country = ["DE", "US", "JP", "BR", "IN", "FR"][random.usize(..6)];
    let head = format!(
        concat!(
            r#"{{"order_id":{},"customer":"{}","quantity":{},"total":{}.{:02},"#,
            r#""placed_at":"2027-01-02T{:02}:{:02}:{:02}.{:03}Z","status":"{}","country":"{}","note":""#
        ),
        id,
        customer,
        quantity,
        cents / 100,
        cents % 100,
        millis / 3_600_000,
        millis / 60_000 % 60,
        millis / 1000 % 60,
        millis % 1000,
        STATUSES[status],
        country,
    );
    let Some(note_bytes) = json_bytes.checked_sub(head.len() + 2) else {
        return format!(r#"{{"order_id":{id:<7}}}"#).into();
    };
    let mut note = String::new();
    while note.len() < note_bytes {
        note += ["leave ", "at ", "the ", "door ", "gift ", "wrap ", "call ", "first "]
            [random.usize(..8)];
    }
    note.truncate(note_bytes);
    let (total, time) = ((f64::from(cents) / 100.0).to_le_bytes(), MIDNIGHT_MILLIS + millis);
    match format {
        Format::Json => (head + &note + "\"}").into(),
        Format::Avro => {
            let long = |number: u64| varint(2 * number);
            let text = |text: &str| [long(text.len() as u64), text.into()].concat();
            let status = long(status as u64);
            [
                FRAME.into(),
                long(id),
                text(customer),
                long(quantity),
                total.into(),
                long(time),
                status,
                text(country),
                long(1),
                text(&note),
            ]
            .concat()
        }
        Format::Protobuf => {
            let number = |field: u8, number: u64| [vec![field << 3], varint(number)].concat();
            let sized = |field: u8, bytes: &[u8]| {
                [vec![field << 3 | 2], varint(bytes.len() as u64), bytes.into()].concat()
            };
            let time = [number(1, time / 1000), number(2, time % 1000 * 1_000_000)].concat();
            [
                FRAME.into(),
                vec![0],
                number(1, id),
                sized(2, customer.as_bytes()),
                number(3, quantity),
                vec![4 << 3 | 1],
                total.into(),
                sized(5, &time),
                number(6, status as u64),
                sized(7, country.as_bytes()),
                sized(8, note.as_bytes()),
            ]
            .concat()
        }
    }
}
