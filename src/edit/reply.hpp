#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autokernel/edit/change.hpp"

namespace autokernel::edit {

/// A fenced block, or an edit that has no fence.
struct Block {
  Lines lines;
  std::string path;  ///< Named just above the block or on its fence.
  bool is_fenced = true;
  bool is_labelled_diff = false;
  bool follows_new_hypothesis = false;  ///< One that is not the reply's first.
};

struct Reply {
  std::string hypothesis;
  std::string note;
  std::vector<Block> blocks;
  Lines prose;
  bool is_cut_off = false;
};

/// Separates normalized text into labelled prose and blocks, dropping any thinking.
Reply split_reply(std::string_view text);

}  // namespace autokernel::edit
