package serialock.serial;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import serialock.async.Futures;

/**
 * IDs from blocks that this object reserves in advance, so that most calls need no round trip. They
 * are unique, but are ordered only within this object, and show the time of their reservation.
 * Create it once: the unused part of its blocks is skipped.
 */
public final class BufferedIds {
  private final Supplier<CompletableFuture<Long>> reserveBlock;
  private final int blockSize;
  private final ReentrantLock refillLock = new ReentrantLock();
  private volatile Block current = new Block(0, new AtomicLong(Integer.MAX_VALUE));
  private @Nullable CompletableFuture<Long> prefetched;

  private record Block(long firstId, AtomicLong takenCount) {}

  BufferedIds(Supplier<CompletableFuture<Long>> reserveBlock, int blockSize) {
    this.reserveBlock = reserveBlock;
    this.blockSize = blockSize;
  }

  /** The next ID. It blocks only if the next block has not arrived. */
  public long next() {
    while (true) {
      Block block = current;
      long offset = block.takenCount.getAndIncrement();
      if (offset < blockSize) {
        return block.firstId + offset;
      }
      replaceBlock(block);
    }
  }

  /** Waits outside the lock, so that an outage fails all callers at once and not one by one. */
  private void replaceBlock(Block exhausted) {
    CompletableFuture<Long> reservation;
    refillLock.lock();
    try {
      if (current != exhausted) {
        return;
      }
      if (prefetched == null || prefetched.isCompletedExceptionally()) {
        prefetched = reserveBlock.get();
      }
      reservation = prefetched;
    } finally {
      refillLock.unlock();
    }
    // Through a separate future, since an interrupted caller must not cancel it for the others.
    long firstId = Futures.await(completedFuture(null).thenCompose(_ -> reservation));
    refillLock.lock();
    try {
      if (prefetched == reservation) {
        current = new Block(firstId, new AtomicLong());
        prefetched = reserveBlock.get();
      }
    } finally {
      refillLock.unlock();
    }
  }
}
