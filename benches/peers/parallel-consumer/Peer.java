import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * parallel-consumer in key order. Arguments: brokers, topic, records, wait in ms, threads, and the
 * percentage of records whose first attempt fails.
 */
public class Peer {
  /** As the Rust contestant picks them. */
  static boolean isAmong(long percent, long number) {
    long scattered = number * 0x9e3779b97f4a7c15L;
    return ((scattered ^ scattered >>> 29) * 0xbf58476d1ce4e5b9L >>> 33) % 100 < percent;
  }

  public static void main(String[] arguments) throws InterruptedException {
    long records = Long.parseLong(arguments[2]);
    long waitNanos = Long.parseLong(arguments[3]) * 1_000_000;
    long failing = Long.parseLong(arguments[5]);
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", arguments[0],
        "group.id", "bench-" + UUID.randomUUID(),
        "auto.offset.reset", "earliest",
        "enable.auto.commit", "false",
        "max.poll.records", "5000");
    var options = ParallelConsumerOptions.<String, String>builder()
        .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer()))
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .maxConcurrency(Integer.parseInt(arguments[4]))
        .messageBufferSize(failing > 0 ? 100_000 : 20_000)
        .retryDelayProvider(record -> Duration.ofMillis(375))
        .build();

    var handled = new AtomicLong();
    var tenth = new AtomicLong();
    var finished = new CountDownLatch(1);
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(arguments[1]));
    processor.poll(context -> {
      LockSupport.parkNanos(waitNanos);
      var record = context.getSingleRecord();
      if (isAmong(failing, record.offset()) && record.getNumberOfFailedAttempts() == 0) {
        throw new PCRetriableException("not this time");
      }
      long count = handled.incrementAndGet();
      if (count == records / 10) tenth.set(System.nanoTime());
      if (count == records) finished.countDown();
    });
    finished.await();
    double rate = records * 0.9e9 / (System.nanoTime() - tenth.get());
    System.out.println("{\"records\":" + handled.get() + ",\"rate\":" + rate + "}");
    Runtime.getRuntime().halt(0);
  }
}
