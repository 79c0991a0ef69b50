import redis.clients.jedis.RedisClient;
import redis.clients.jedis.params.SetParams;

/** What the hand-written locks share. Arguments: the algorithm, port, and lease in ms. */
abstract class JedisPeer extends Peer {
  final RedisClient redis;
  final long lease;

  JedisPeer(String[] args) {
    redis = RedisClient.create("127.0.0.1", Integer.parseInt(args[1]));
    lease = Long.parseLong(args[2]);
  }

  public static void main(String[] args) throws Exception {
    switch (args[0]) {
      case "request-id" -> new RequestIdPeer(args).obey();
      case "json" -> new OwnerJsonPeer(args, false).obey();
      case "quoted-json" -> new OwnerJsonPeer(args, true).obey();
      case "timestamp" -> new TimestampPeer(args).obey();
      default -> throw new IllegalArgumentException(args[0]);
    }
  }

  final boolean setIfFree(String value) {
    return redis.set(KEY, value, SetParams.setParams().nx().px(lease)) != null;
  }

  final boolean deleteIfEqual(String value) {
    return ifEqual(value, "redis.call('DEL', KEYS[1])");
  }

  final boolean expireIfEqual(String value) {
    return ifEqual(value, "redis.call('PEXPIRE', KEYS[1], ARGV[2])");
  }

  private boolean ifEqual(String value, String call) {
    String script = "return redis.call('GET', KEYS[1]) == ARGV[1] and " + call + " or 0";
    return redis.eval(script, 1, KEY, value, Long.toString(lease)).equals(1L);
  }

  @Override
  final long readCounter() {
    return redis.incrBy("counter", 0);
  }

  @Override
  final void writeCounter(long value) {
    redis.set("counter", Long.toString(value));
  }
}
