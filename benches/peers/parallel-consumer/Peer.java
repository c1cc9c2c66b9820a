import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** parallel-consumer in key order. Arguments: brokers, topic, records, wait in ms, threads. */
public class Peer {
  public static void main(String[] arguments) throws InterruptedException {
    long records = Long.parseLong(arguments[2]);
    long waitNanos = Long.parseLong(arguments[3]) * 1_000_000;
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
        .messageBufferSize(20_000)
        .build();

    var handled = new AtomicLong();
    var tenth = new AtomicLong();
    var finished = new CountDownLatch(1);
    var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(arguments[1]));
    processor.poll(context -> {
      LockSupport.parkNanos(waitNanos);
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
