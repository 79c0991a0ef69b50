import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Runs Redisson for the benchmark. See benches/rust/src/order.rs for its orders. */
final class Contender {
  private static final int PERMITS = 4;

  private record Held(String mode, Runnable release) {}

  private record Hold(int name, String mode, long asked, long entered, long left) {}

  private final RedissonClient client;
  private final String library;
  private final String prefix;
  private final int names;
  private final long hold;
  private final long pause;
  private final long start;
  private final long end;

  private Contender(RedissonClient client, String[] order) {
    this.client = client;
    library = order[0];
    prefix = order[2];
    names = Integer.parseInt(order[4]);
    hold = Long.parseLong(order[5]);
    pause = Long.parseLong(order[6]);
    start = Long.parseLong(order[7]);
    end = Long.parseLong(order[8]);
  }

  public static void main(String[] args) throws Exception {
    Map<String, RedissonClient> clients = new HashMap<>();
    var threads = Executors.newCachedThreadPool();
    var orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    System.out.println("ready");
    for (String line = orders.readLine(); line != null; line = orders.readLine()) {
      String[] order = line.split(" ");
      boolean hasSentinels = Boolean.parseBoolean(order[9]);
      var client = clients.computeIfAbsent(order[1], ports -> connect(ports, hasSentinels));
      var contender = new Contender(client, order);
      List<Callable<List<Hold>>> tasks = new ArrayList<>();
      for (int thread = 0; thread < Integer.parseInt(order[3]); thread++) {
        int name = thread % contender.names;
        tasks.add(() -> contender.contend(name));
      }
      var report = new StringBuilder();
      for (var result : threads.invokeAll(tasks)) {
        for (Hold h : result.get()) {
          report.append(h.name + " " + h.mode + " " + h.asked + " " + h.entered + " " + h.left);
          report.append('\n');
        }
      }
      System.out.println(report.append("done"));
    }
    System.exit(0);
  }

  private static RedissonClient connect(String ports, boolean hasSentinels) {
    var config = new Config();
    for (String port : ports.split(",")) {
      String address = "redis://127.0.0.1:" + port;
      if (hasSentinels) {
        config.useSentinelServers().setMasterName("main").addSentinelAddress(address);
      } else {
        config.useSingleServer().setAddress(address);
      }
    }
    return Redisson.create(config);
  }

  private static long now() {
    Instant now = Instant.now();
    return now.getEpochSecond() * 1_000_000_000 + now.getNano();
  }

  private static void sleepUntil(long time) {
    for (long left = time - now(); left > 0; left = time - now()) {
      LockSupport.parkNanos(left);
    }
  }

  private List<Hold> contend(int name) throws InterruptedException {
    String key = prefix + name;
    if (library.equals("redisson-semaphore")) {
      client.getSemaphore(key).trySetPermits(PERMITS);
    } else if (library.equals("redisson-expirable")) {
      client.getPermitExpirableSemaphore(key).trySetPermits(PERMITS);
    }
    List<Hold> holds = new ArrayList<>();
    sleepUntil(start);
    for (long asked = now(); asked < end; asked = now()) {
      Held held = acquire(key);
      long entered = now();
      sleepUntil(entered + hold);
      holds.add(new Hold(name, held.mode, asked, entered, now()));
      held.release.run();
      sleepUntil(now() + pause);
    }
    return holds;
  }

  private Held acquire(String key) throws InterruptedException {
    return switch (library) {
      case "redisson" -> take("alone", client.getLock(key));
      case "redisson-fair" -> take("alone", client.getFairLock(key));
      case "redisson-rw" ->
          ThreadLocalRandom.current().nextInt(10) == 0
              ? take("alone", client.getReadWriteLock(key).writeLock())
              : take("read", client.getReadWriteLock(key).readLock());
      case "redisson-semaphore" -> {
        var semaphore = client.getSemaphore(key);
        semaphore.acquire();
        yield new Held("permit", semaphore::release);
      }
      case "redisson-expirable" -> {
        var semaphore = client.getPermitExpirableSemaphore(key);
        String permit = semaphore.acquire(30, TimeUnit.SECONDS);
        yield new Held("permit", () -> semaphore.release(permit));
      }
      default -> throw new IllegalArgumentException(library);
    };
  }

  private static Held take(String mode, Lock lock) {
    lock.lock();
    return new Held(mode, lock::unlock);
  }
}
