#include "autokernel/agent/researcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"
#include "history.hpp"

namespace autokernel {
namespace {

using Kind = Reply::Kind;

constexpr std::size_t kUndigestedBytes = 64 << 10;
constexpr std::size_t kBytesPerWord = 10;  // With room to spare, since models overshoot.

Usage usage_of(const Reply& reply) {
  if (!reply.tokens) return {.cost_usd = reply.cost_usd, .is_estimate = reply.is_estimate};
  const TokenCounts& tokens = *reply.tokens;
  return {tokens.input,  tokens.cache_read, tokens.cache_write,
          tokens.output, reply.cost_usd,    reply.is_estimate};
}

/// A request that no model saw and that cost nothing is not held against the experiment.
bool counts_as_reply(const Reply& reply) {
  return reply.cost_usd > 0 ||
         (reply.kind != Kind::exhausted && reply.kind != Kind::prompt_too_long &&
          reply.kind != Kind::rejected && reply.kind != Kind::over_budget);
}

std::optional<Status> failure_of(Kind kind) {
  if (kind == Kind::complete) return std::nullopt;
  return kind == Kind::refused ? Status::refused : Status::model_error;
}

}  // namespace

bool Researcher::ask(Candidate& candidate, const Assignment& assignment) {
  const bool is_repair = !candidate.exchanges.empty();
  const int repairs_left = terms_.repairs + 1 - static_cast<int>(candidate.exchanges.size());
  while (repairs_left > 0) {
    lab_.baton().wait_until([&] { return state_.requests < terms_.requests; });
    throw_if_stopped();
    if (is_repair && !terms_.allows_repair()) break;

    // The fullest prompt that fits, or else the shortest.
    PromptSources sources{lab_.run(), lab_.target(), lab_.best_kernel(),
                          read_steer(lab_.run(), lab_.observer().notice)};
    Prompt prompt;
    for (;; ++sources.brevity) {
      prompt = is_repair ? repair_prompt(sources, candidate, repairs_left)
                         : experiment_prompt(sources, assignment);
      if (sources.brevity == kMostBrevity) break;
      if (prompt.bytes() <= std::min(known_room_bytes_, suspected_room_bytes_)) break;
    }

    const Reply reply = request(candidate, prompt);
    const bool was_too_long = learn_room(reply, prompt.bytes());
    if (was_too_long || reply.kind == Kind::rejected) {
      if (sources.brevity < kMostBrevity) {
        lab_.observer().notice(fmt::format("Shortening the prompt: {}", reply.detail));
      } else if (is_repair) {
        return counts_as_reply(reply);
      } else if (was_too_long) {
        state_.dead_end = fmt::format(
            "even the shortest prompt, of {} bytes, is too long ({}). Raise the server's context "
            "length (OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, --max-model-len for "
            "vLLM), or choose another --model.",
            prompt.bytes(), reply.detail);
      } else if (!state_.has_answered) {
        state_.dead_end = fmt::format(
            "the server has turned down every request ({}). Check --model, --effort, "
            "--max-output-tokens and the server's context length.",
            reply.detail);
      }
    }
    // An experiment that has not begun gives way to one with a fresh assignment.
    if (counts_as_reply(reply) || !is_repair) return counts_as_reply(reply);
  }
  return false;
}

Reply Researcher::request(Candidate& candidate, const Prompt& prompt) {
  ++state_.requests;
  const Finally landed([&] { --state_.requests; });
  Seconds took{0};
  // The reply is saved the moment it arrives, whoever has the baton.
  Reply reply =
      lab_.baton().without([&, folder = pending_folder(lab_.run().folder, candidate.slot)] {
        const JournalRoom room(folder);
        const Stopwatch watch;
        Reply answer = provider_.ask(prompt, lab_.observer().notice);
        took = watch.elapsed();
        if (!counts_as_reply(answer)) return answer;
        candidate.exchanges.push_back(
            {prompt.joined(), valid_utf8(answer.text), failure_of(answer.kind), answer.detail});
        candidate.draft.usage += usage_of(answer);
        candidate.draft.seconds += took.count();
        write_journal(folder, candidate);
        return answer;
      });
  if (reply.kind == Kind::over_budget && !state_.spent_out) lab_.observer().notice(reply.detail);
  if (reply.kind == Kind::over_budget || reply.kind == Kind::exhausted)
    state_.spent_out = reply.kind;
  if (reply.kind == Kind::complete) {
    state_.has_answered = true;
    terms_.on_whole_reply(took);
  }
  return reply;
}

bool Researcher::learn_room(const Reply& reply, std::size_t prompt_bytes) {
  const std::size_t shorter = prompt_bytes * 9 / 10;
  if (reply.kind == Kind::rejected) {
    // The cause may be the length in other words, or may pass, so this is forgotten in time.
    suspected_room_bytes_ = shorter;
    replies_until_cleared_ = 5;
  } else if (reply.kind == Kind::complete && --replies_until_cleared_ <= 0) {
    suspected_room_bytes_ = SIZE_MAX;
  }
  if (reply.kind != Kind::prompt_too_long && !reply.fitting_prompt_bytes) return false;
  known_room_bytes_ = std::min(known_room_bytes_, reply.fitting_prompt_bytes.value_or(shorter));
  return true;
}

void update_digest(Lab& lab, Provider& helper) {
  Digest digest = lab.run().digest;
  const Undigested news = recall_undigested(lab.run(), kUndigestedBytes);
  const Prompt prompt{fill_template(embedded_file("prompts/digest-system.md"),
                                    {{"target", lab.run().info.target},
                                     {"words", std::to_string(kDigestBytes / kBytesPerWord)}}),
                      fill_template(embedded_file("prompts/digest.md"),
                                    {{"digest", digest.text}, {"entries", news.entries}})};
  lab.baton().without([&] {
    const Reply reply = helper.ask(prompt, lab.observer().notice);
    digest.usage += usage_of(reply);
    if (reply.kind == Kind::complete && !trim(reply.text).empty()) {
      digest.through = news.through;
      digest.text = shorten(printable(trim(reply.text)), kDigestBytes);
    } else {
      lab.observer().notice(
          fmt::format("Going on without a new digest from {}. {}", helper.model(), reply.detail));
    }
    write_digest(lab.run().folder, digest);
  });
  lab.adopt_digest(std::move(digest));
}

}  // namespace autokernel
