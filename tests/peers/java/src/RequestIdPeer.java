import java.util.UUID;

/** SET NX with a request id, and a compare-and-delete. */
final class RequestIdPeer extends JedisPeer {
  private String requestId;

  RequestIdPeer(String[] args) {
    super(args);
  }

  @Override
  void lock() throws InterruptedException {
    requestId = UUID.randomUUID().toString();
    while (!setIfFree(requestId)) {
      Thread.sleep(100);
    }
  }

  @Override
  void unlock() {
    if (!deleteIfEqual(requestId)) {
      throw new IllegalStateException("the lock was lost");
    }
  }
}
