//! Gathers the delivery reports of records that were sent together.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::Message;
use tokio::sync::oneshot;

use super::{Code, Place};

/// Resolves to the records that failed, by rising index, once all are reported.
pub(super) type Deliveries = oneshot::Receiver<Vec<(usize, Code)>>;

pub(super) struct Receipt {
    failures: Mutex<Vec<(usize, Code)>>,
    /// Where each record was stored, if that is wanted.
    places: Option<Arc<Mutex<Vec<Place>>>>,
    sender: Option<oneshot::Sender<Vec<(usize, Code)>>>,
}

/// Travels through librdkafka with one record.
pub(super) struct Ticket {
    receipt: Arc<Receipt>,
    index: usize,
}

impl Receipt {
    pub fn new(places: Option<Arc<Mutex<Vec<Place>>>>) -> (Arc<Self>, Deliveries) {
        let (sender, deliveries) = oneshot::channel();
        (Arc::new(Self { failures: Mutex::default(), places, sender: Some(sender) }), deliveries)
    }

    pub fn ticket(self: &Arc<Self>, index: usize) -> Box<Ticket> {
        Box::new(Ticket { receipt: self.clone(), index })
    }

    pub fn fail(&self, index: usize, code: Code) {
        self.failures.lock().push((index, code));
    }
}

impl Ticket {
    pub fn succeed(&self, message: &impl Message) {
        if let Some(places) = &self.receipt.places {
            places.lock()[self.index] =
                Place { partition: message.partition(), offset: message.offset() };
        }
    }

    pub fn fail(&self, code: Code) {
        self.receipt.fail(self.index, code);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut failures = std::mem::take(self.failures.get_mut());
        failures.sort_unstable_by_key(|(index, _)| *index);
        _ = self.sender.take().map(|sender| sender.send(failures));
    }
}
