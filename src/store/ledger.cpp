#include "autokernel/store/ledger.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "autokernel/store/standing.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"

namespace autokernel {
namespace {

// verdict.json has the whole text.
constexpr std::size_t kCellLimitBytes = 1000;

template <typename T>
std::string whole_cell(const std::optional<T>& value) {
  return value ? std::to_string(*value) : "";
}

std::string decimal_cell(const std::optional<double>& value, int decimals) {
  return value ? fmt::format("{:.{}f}", *value, decimals) : "";
}

bool has_peer_columns(const Run& run) {
  return run.peers && !run.peers->times.timings.empty();
}

std::string header_row(const Run& run) {
  std::string row = "id\tutc\tparent\tstatus\tscore\tspeedup_1\tspeedup_2\thypothesis\treason";
  for (const std::string& size : run.info.sizes) row += '\t' + tsv_cell("us_" + size);
  row +=
      "\tmodel\tinput_tokens\tcache_read_tokens\tcache_write_tokens\toutput_tokens"
      "\tcost_usd\tseconds";
  if (!has_peer_columns(run)) return row + '\n';
  row += "\tover_pytorch";
  for (const std::string& size : run.info.sizes) {
    row += fmt::format("\t{}\t{}", tsv_cell("over_pytorch_" + size), tsv_cell("choice_" + size));
  }
  return row + '\n';
}

void add_peer_cells(const Run& run, const Experiment& experiment, std::vector<std::string>& cells) {
  const std::optional<Standing> standing = standing_of(run, experiment);
  cells.push_back(standing ? decimal_cell(standing->ratio, 4) : "");
  for (const std::string& name : run.info.sizes) {
    const SizeStanding* size = standing ? standing->at(name) : nullptr;
    cells.push_back(size != nullptr ? decimal_cell(size->ratio(), 4) : "");
    cells.push_back(size == nullptr ? "" : size->wins() ? "ours" : tsv_cell(size->peer));
  }
}

std::string experiment_row(const Run& run, const Experiment& experiment) {
  std::vector<std::string> cells = {std::to_string(experiment.id),
                                    tsv_cell(experiment.utc),
                                    whole_cell(experiment.parent),
                                    std::string(to_string(experiment.status)),
                                    decimal_cell(experiment.score, 4),
                                    decimal_cell(experiment.speedup(0), 4),
                                    decimal_cell(experiment.speedup(1), 4),
                                    tsv_cell(experiment.hypothesis),
                                    tsv_cell(experiment.reason)};
  for (const std::string& size : run.info.sizes) {
    const SizeTiming* timing = experiment.timing(size);
    cells.push_back(timing != nullptr ? decimal_cell(timing->candidate_us, 2) : "");
  }
  const Usage& usage = experiment.usage;
  cells.insert(cells.end(), {tsv_cell(experiment.model), whole_cell(usage.input_tokens),
                             whole_cell(usage.cache_read_tokens),
                             whole_cell(usage.cache_write_tokens), whole_cell(usage.output_tokens),
                             decimal_cell(usage.cost_usd, 6), decimal_cell(experiment.seconds, 1)});
  if (has_peer_columns(run)) add_peer_cells(run, experiment, cells);
  return fmt::format("{}\n", fmt::join(cells, "\t"));
}

}  // namespace

std::string tsv_cell(std::string_view text) {
  std::string cell = shorten(single_line(text), kCellLimitBytes);
  if (cell.find_first_of("=+-@") == 0) cell.insert(0, 1, '\'');
  // Some spreadsheets split at commas and semicolons too, unless the cell is quoted.
  if (cell.find_first_of("\",;") == std::string::npos) return cell;
  return '"' + replace_all(cell, "\"", "\"\"") + '"';
}

std::string results_table(const Run& run) {
  std::string table = header_row(run);
  for (const Experiment& experiment : run.experiments) table += experiment_row(run, experiment);
  return table;
}

std::string notes_page(const Run& run) {
  std::string page =
      "# The model's notes\n\n"
      "This file is rebuilt after each experiment. Write your own advice in steer.md.\n\n";
  if (!run.digest.text.empty()) {
    page += fmt::format("## Digest up to experiment {}\n\n{}\n\n## Each experiment's note\n\n",
                        run.digest.through, fenced(run.digest.text, "text"));
  }
  std::string notes;
  for (const Experiment& experiment : run.experiments) {
    if (experiment.note.empty()) continue;
    notes += fmt::format("- {} ({}): {}\n", experiment.id, to_string(experiment.status),
                         single_line(experiment.note));
  }
  // In a fence, a model's markup is not rendered.
  return notes.empty() ? page : page + fenced(notes, "text") + '\n';
}

}  // namespace autokernel
