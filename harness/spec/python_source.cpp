#include "autokernel/spec/python_source.hpp"

#include <nlohmann/json.hpp>
#include <regex>

#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kMostPythonFiles = 16;
constexpr std::size_t kPythonFileLimitBytes = 512 << 10;
constexpr std::size_t kStoredInputsLimitBytes = 32 << 20;

struct FileAndEntry {
  fs::path file;
  std::string entry;
};

FileAndEntry split_entry(const std::string& target) {
  const std::size_t end = lower_case(target).rfind(".py:");
  if (end == std::string::npos) return {target};
  return {target.substr(0, end + 3), target.substr(end + 4)};
}

bool is_definition(const fs::path& file) {
  return lower_case(file.extension().string()) == ".json" && file.filename() != "target.json";
}

std::string read_lines(const fs::path& file, std::size_t limit_bytes) {
  const std::string text = read_text(file, limit_bytes);
  return text.ends_with('\n') ? text : text + '\n';
}

/// Every word on a line that starts an import, some of which are modules.
std::vector<std::string> imported_words(const std::string& code) {
  static const std::regex word(R"(\w+)");
  std::vector<std::string> words;
  for (const std::string& line : split_lines(code)) {
    std::string statement(trim(std::string_view(line).substr(0, std::min(line.find('#'), 500UL))));
    if (!statement.starts_with("import ") && !statement.starts_with("from ")) continue;
    if (statement.starts_with("from "))
      statement.resize(std::min(statement.size(), statement.find(" import")));
    for (std::sregex_iterator it(statement.begin(), statement.end(), word), end; it != end; ++it) {
      if (it->prefix().str().ends_with('.')) continue;
      words.push_back(it->str());
    }
  }
  return words;
}

void add_with_imports(const fs::path& file, const std::string& name, SourceTree& files) {
  if (files.size() == kMostPythonFiles) {
    throw Error(
        "the target imports over {} files from beside it. Move them to a folder on PYTHONPATH.",
        kMostPythonFiles);
  }
  const std::string& code = files[name] = read_lines(file, kPythonFileLimitBytes);
  for (const std::string& word : imported_words(code)) {
    const fs::path beside = file.parent_path() / (word + ".py");
    std::error_code missing;
    if (!fs::is_regular_file(beside, missing) || fs::equivalent(beside, file, missing)) continue;
    if (word == "reference") {
      throw Error("{} has the name that a run gives the target's own file. Rename it.",
                  beside.string());
    }
    if (!files.contains(word + ".py")) add_with_imports(beside, word + ".py", files);
  }
}

/// The set's folder, and the workloads in it. They may also lie beside the definition.
std::pair<fs::path, fs::path> find_workloads(const fs::path& definition) {
  const fs::path file = fs::absolute(definition).lexically_normal();
  const fs::path own_name = fs::path(file).replace_extension(".jsonl");
  std::error_code missing;
  for (const fs::path& beside : {own_name, file.parent_path() / "workload.jsonl"}) {
    if (fs::exists(beside, missing)) return {file.parent_path(), beside};
  }
  for (fs::path folder = file.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    const fs::path in_set =
        folder.parent_path() / "workloads" / own_name.lexically_relative(folder);
    if (fs::exists(in_set, missing)) return {folder.parent_path(), in_set};
  }
  throw Error(
      "{} has no workloads, which give the sizes. Put them in {} beside it, or at its own path "
      "under the set's workloads/ folder.",
      definition.string(), own_name.filename().string());
}

/// Whatever does not follow the schema is left for definition.py to explain.
SourceTree read_definition(const fs::path& file) {
  using nlohmann::json;
  SourceTree files = {{"definition.json", read_lines(file, kPythonFileLimitBytes)}};
  const json definition = json::parse(files["definition.json"], nullptr, false);
  if (!definition.contains("reference")) {
    throw Error(
        "{} is no flashinfer-bench definition: it must be JSON with a \"reference\". For a model's "
        "config.json, use --model-config.",
        file.string());
  }
  const auto [root, workloads] = find_workloads(file);
  files["workloads.jsonl"] = read_lines(workloads, kStoredInputsLimitBytes);
  const auto member = [](const json& object, const std::string& key) {
    return object.contains(key) ? object[key] : json();
  };
  std::size_t stored_bytes = 0;
  for (const std::string& line : split_lines(files["workloads.jsonl"])) {
    const json trace = json::parse(line, nullptr, false);
    const json inputs = member(trace.contains("workload") ? trace["workload"] : trace, "inputs");
    for (const auto& [name, input] : inputs.items()) {
      const json path = member(input, "path");
      const std::string dtype = member(member(member(definition, "inputs"), name), "dtype").dump();
      if (!path.is_string() || dtype.find("float") != std::string::npos) continue;
      const fs::path stored = root / path.get<std::string>();
      std::error_code missing;
      if (files.contains(path) || !fs::is_regular_file(stored, missing)) continue;
      const std::string bytes = read_file(stored, kStoredInputsLimitBytes);
      stored_bytes += bytes.size();
      if (stored_bytes > kStoredInputsLimitBytes) {
        throw Error("the workloads in {} name over {} MiB of indices. Keep fewer of them.",
                    workloads.string(), kStoredInputsLimitBytes >> 20);
      }
      files[path] = encode_base64(bytes);
    }
  }
  return files;
}

}  // namespace

std::string PythonSource::hash() const {
  return sha256(entry + ' ' + hash_tree(files));
}

bool names_python_source(const std::string& target) {
  const fs::path file = split_entry(target).file;
  std::error_code missing;
  if (fs::is_directory(target, missing)) return false;
  return lower_case(file.extension().string()) == ".py" || is_definition(file);
}

std::string python_target_name(const std::string& target) {
  const auto [file, entry] = split_entry(target);
  std::string stem = file.stem();
  if (file.filename() == "definition.json") stem = fs::absolute(file).parent_path().filename();
  return target_name_from(entry.empty() || entry == stem ? stem : stem + '-' + entry);
}

PythonSource read_python_source(const std::string& target) {
  const auto [file, entry] = split_entry(target);
  PythonSource source{python_target_name(target), single_line(file.filename().string()), entry};
  if (is_definition(file)) {
    source.files = read_definition(file);
  } else {
    add_with_imports(file, "reference.py", source.files);
  }
  return source;
}

std::string source_hash_of(const Target& target) {
  return nlohmann::json::parse(target.files.at(kSignatureFile)).value("source_hash", "");
}

}  // namespace autokernel
