import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson's RLock. Arguments: "single" or "cluster", port, and the watchdog's lease in ms. */
final class RedissonPeer extends Peer {
  private final RedissonClient client;

  private RedissonPeer(RedissonClient client) {
    this.client = client;
  }

  public static void main(String[] args) throws Exception {
    var config = new Config().setLockWatchdogTimeout(Long.parseLong(args[2]));
    String address = "redis://127.0.0.1:" + args[1];
    if (args[0].equals("cluster")) {
      config.useClusterServers().addNodeAddress(address);
    } else {
      config.useSingleServer().setAddress(address);
    }
    new RedissonPeer(Redisson.create(config)).obey();
  }

  @Override
  void lock() {
    client.getLock(KEY).lock();
  }

  @Override
  void unlock() {
    client.getLock(KEY).unlock();
  }

  @Override
  long readCounter() {
    return client.getAtomicLong("counter").addAndGet(0);
  }

  @Override
  void writeCounter(long value) {
    client.getAtomicLong("counter").set(value);
  }
}
