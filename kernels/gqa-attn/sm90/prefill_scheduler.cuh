#pragma once

// Which cluster takes which tile. Each starts with the tile of its own index.
//
// Static: tiles are dealt out back and forth, which gives every cluster the same work if their cost
// changes slowly, and waits for nothing. Dynamic: a cluster draws its next tile from a counter.
// That balances many short sequences, and keeps the tiles that share keys close in time.

#include "prefill_tiles.cuh"

namespace prefill {

// How a cluster's first block tells the second which tile it drew.
struct Mailbox {
  float4 index;  // The bits of x.
  ptx::Mbarrier full;
};

// The first block runs at most three tiles ahead: it cannot finish one without the second's loads.
constexpr int kMailboxes = 4;

class Scheduler {
 public:
  __device__ Scheduler(const ak::Call& call, Mailbox* mailboxes)
      : call_(call), mailboxes_(mailboxes) {}

  // Comes a little before next_tile(), to hide the counter's latency. There is one draw for each
  // tile, so the counter wraps to zero at the last.
  __device__ void request_tile() {
    if (call_.args[kArgIsDynamic] == 0 || cluster_rank() != 0) return;
    const unsigned tiles = count_strips(call_, call_.args[kArgSplits]) * call_.args[kArgStripTiles];
    drawn_ = atomicInc(call_.counters, tiles - 1);
  }

  __device__ Tile next_tile() {
    const unsigned clusters = cluster_count();
    const unsigned index = call_.args[kArgIsDynamic] != 0 ? clusters + share_draw()
                           : round_ % 2 == 0 ? (round_ + 2) * clusters - 1 - cluster_index()
                                             : (round_ + 1) * clusters + cluster_index();
    ++round_;
    return tile_at(call_, index);
  }

 private:
  __device__ unsigned share_draw() const {
    Mailbox& mailbox = mailboxes_[round_ % kMailboxes];
    if (cluster_rank() == 0) {
      if (cluster_size() > 1) {
        ptx::st_async(1, &mailbox.index, {__uint_as_float(drawn_)}, mailbox.full);
      }
      return drawn_;
    }
    ptx::mbarrier_arrive_expect_tx(mailbox.full, sizeof mailbox.index);
    ptx::mbarrier_wait(mailbox.full, round_ / kMailboxes % 2);
    return __float_as_uint(mailbox.index.x);
  }

  const ak::Call& call_;
  Mailbox* const mailboxes_;
  unsigned round_ = 0;
  unsigned drawn_ = 0;
};

}  // namespace prefill
