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
  bool starts_anew = false;  ///< After a hypothesis, or what may be the end of thinking.
  std::string lead_in;       ///< The prose just above it, in lower case.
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
