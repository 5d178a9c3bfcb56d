#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/edit/change.hpp"
#include "autokernel/support/source_tree.hpp"
#include "reply.hpp"

// Readers of the edit formats. A `rest` is the unread part of a block, and is never empty.
namespace autokernel::edit {

/// Whether a unified diff, an OpenAI patch or a SEARCH/REPLACE block starts here.
bool starts_edit(LineSpan rest);

/// The changes of a block in any mixture of those formats. Throws Refusal.
std::vector<FileChange> read_patches(const Block& block);

bool is_search_marker(std::string_view line);

/// Such as ">>>>>>> REPLACE", in any dialect.
bool resembles_block_marker(std::string_view line);

/// For a line that is passed over. Throws Refusal if it looks like part of an edit, which would
/// otherwise be applied in part.
void refuse_stray_edit(std::string_view line);

/// Reads one SEARCH/REPLACE block off the front of `rest`. Throws Refusal.
Hunk read_search_block(LineSpan& rest);

/// The block as a whole file, unless it is only an illustration.
std::optional<FileChange> read_whole_file(const Block& block);

/// The file that a block without a name is plainly a new version of, or "".
std::string recognize_whole_file(const Block& block, const SourceTree& kernel);

/// Whether `lines` are a piece of the file `old_text` rather than a new version of it.
bool is_excerpt(LineSpan lines, std::string_view old_text);

}  // namespace autokernel::edit
