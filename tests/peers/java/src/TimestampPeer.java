import redis.clients.jedis.params.SetParams;

/** The old lock whose value is its expiry. SET NX and SET GET are SETNX and GETSET. */
final class TimestampPeer extends JedisPeer {
  TimestampPeer(String[] args) {
    super(args);
  }

  @Override
  void lock() throws InterruptedException {
    while (!tryLock()) {
      Thread.sleep(100);
    }
  }

  private boolean tryLock() {
    String expiry = Long.toString(System.currentTimeMillis() + lease);
    if (redis.set(KEY, expiry, SetParams.setParams().nx()) != null) {
      return true;
    }
    String seen = redis.get(KEY);
    if (seen == null || Long.parseLong(seen) >= System.currentTimeMillis()) {
      return false;
    }
    String replaced = redis.setGet(KEY, expiry);
    return replaced == null || replaced.equals(seen);
  }

  @Override
  void unlock() {
    redis.del(KEY);
  }
}
