#include "autokernel/agent/researcher.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"
#include "autokernel/support/text_template.hpp"
#include "history.hpp"
#include "open_exchange.hpp"

namespace autokernel {
namespace {

using Kind = Reply::Kind;

constexpr std::size_t kUndigestedBytes = 64 << 10;
constexpr std::size_t kBytesPerWord = 10;  // With room to spare, since models overshoot.
/// Of an experiment's conversations together: far more than any context holds.
constexpr std::size_t kMostJournalledBytes = 8 << 20;
/// Each is several tries, and together they take about a minute.
constexpr int kMostRejectedAsks = 4;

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
          reply.kind != Kind::rejected && reply.kind != Kind::over_budget &&
          reply.kind != Kind::tools_refused);
}

std::optional<Status> failure_of(Kind kind) {
  if (kind == Kind::complete) return std::nullopt;
  return kind == Kind::refused ? Status::refused : Status::model_error;
}

/// What a conversation takes up of a context, its hidden thinking included.
std::size_t context_bytes(const Prompt& prompt) {
  if (prompt.turns.empty()) return prompt.bytes();
  const Turn& last = prompt.turns.back();
  return std::max(prompt.bytes(), 3 * static_cast<std::size_t>(last.tokens) + last.bytes());
}

std::size_t journalled_bytes(const Journal& journal) {
  std::size_t sum = 0;
  for (const Exchange& exchange : journal.exchanges) {
    for (const Turn& turn : exchange.conversation.turns) sum += turn.bytes() + turn.verbatim.size();
  }
  return sum;
}

Exchange exchange_for(const Prompt& prompt, const Reply& reply) {
  if (reply.kind == Kind::awaited || (reply.turn && !reply.turn->calls.empty())) {
    return {.prompt = prompt.joined(), .conversation = prompt, .is_open = true};
  }
  return {prompt.joined(), valid_utf8(reply.text), failure_of(reply.kind), reply.detail};
}

}  // namespace

bool Researcher::ask(Candidate& candidate, const Assignment& assignment) {
  const bool is_repair = !candidate.exchanges.empty();
  while (std::ssize(candidate.exchanges) <= terms_.repairs) {
    lab_.baton().wait_until([&] { return state_.requests < terms_.requests; });
    throw_if_stopped();
    if (is_repair && (!terms_.allows_more() || terms_.allowance.used_up(candidate))) break;

    int brevity = 0;
    const Prompt prompt = opening(candidate, assignment, brevity);
    const Reply reply = request(candidate, prompt);
    if (reply.kind == Kind::over_budget && !state_.spent_out) lab_.observer().notice(reply.detail);
    if (reply.kind == Kind::over_budget || reply.kind == Kind::exhausted) {
      state_.spent_out = reply.kind;
    }
    const bool has_tools = !prompt.tools.empty();
    if (has_tools && reply.kind == Kind::rejected && !do_tools_work_) {
      pause_tools(reply.detail);
    } else if (const bool was_too_long = learn_room(reply, prompt.bytes());
               was_too_long || reply.kind == Kind::rejected) {
      if (brevity < kMostBrevity || has_tools) {
        lab_.observer().notice(fmt::format("Shortening the prompt: {}", reply.detail));
      } else if (is_repair) {
        return counts_as_reply(reply);
      } else if (was_too_long) {
        state_.dead_end = fmt::format(
            "even the shortest prompt, of {} bytes, is too long ({}). Raise the server's context "
            "length (OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, --max-model-len for "
            "vLLM), or choose another --model.",
            prompt.bytes(), reply.detail);
      } else if (!state_.has_answered && terms_.whole_replies() == 0) {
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

bool Researcher::go_on(Candidate& candidate) {
  Exchange& exchange = candidate.exchanges.back();
  for (int asks = 1;; ++asks) {
    lab_.baton().wait_until([&] { return state_.requests < terms_.requests; });
    throw_if_stopped();
    if (const std::optional<std::string> why = bars_turn(candidate)) {
      cut_short(exchange, *why);
      return true;
    }
    const std::size_t bytes = context_bytes(exchange.conversation);
    const Reply reply = request(candidate, exchange.conversation);
    if (reply.kind == Kind::awaited) {
      state_.awaited[candidate.slot] = reply.detail;
      return false;
    }
    if (reply.kind == Kind::rejected && asks < kMostRejectedAsks) continue;
    if (reply.kind != Kind::rejected) learn_room(reply, bytes);
    if (reply.kind == Kind::prompt_too_long) {
      cut_short(exchange, fmt::format("it outgrew the model's context ({})", reply.detail));
    } else if (reply.kind == Kind::over_budget) {
      cut_short(exchange, "the night's budget ran out");
    } else if (const std::optional<Status> failure = failure_of(reply.kind)) {
      cut_short(exchange, reply.detail, *failure);
    }
    return true;
  }
}

int Researcher::rejections() const {
  const auto spell = rejections_.find(terms_.whole_replies());
  return static_cast<int>(rejections_.size()) +
         (spell == rejections_.end() ? 0 : spell->second - 1);
}

void Researcher::doubt_tools() {
  if (!do_tools_work_) pause_tools("the model has called none, and wrote no edit");
}

void Researcher::pause_tools(const std::string& why) {
  if (terms_.allowance.turns == 0 || are_tools_refused_ || replies_until_tools_ > 0) return;
  replies_until_tools_ = std::exchange(next_tools_pause_, 2 * next_tools_pause_);
  lab_.observer().notice(
      fmt::format("Going without tools for {} replies: {}", replies_until_tools_, why));
}

Prompt Researcher::opening(const Candidate& candidate, const Assignment& assignment,
                           int& brevity) const {
  const int repairs_left = terms_.repairs + 1 - static_cast<int>(candidate.exchanges.size());
  PromptSources sources{lab_.run(), lab_.target(), lab_.best_kernel(),
                        read_steer(lab_.run(), lab_.observer().notice)};
  Prompt prompt;
  const auto fits = [&](bool has_tools) {
    sources.tools_guide = has_tools ? tools_guide() : "";
    // A conversation needs room to grow.
    const std::size_t room = has_tools ? known_room_bytes_ / 3 * 2 : known_room_bytes_;
    for (sources.brevity = 0; sources.brevity <= kMostBrevity; ++sources.brevity) {
      brevity = sources.brevity;
      prompt = candidate.exchanges.empty() ? experiment_prompt(sources, assignment)
                                           : repair_prompt(sources, candidate, repairs_left);
      if (has_tools) {
        prompt.tools = tool_specs();
        prompt.user += terms_.allowance.announcement(candidate, provider_.knows_cost());
      }
      if (prompt.bytes() <= std::min(room, suspected_room_bytes_)) return true;
    }
    return false;
  };
  const bool may_have_tools =
      terms_.allowance.turns > 0 && !are_tools_refused_ && replies_until_tools_ == 0;
  if (!may_have_tools || !fits(true)) fits(false);
  prompt.name = fmt::format("{:04}-{}", lab_.run().experiments.back().id,
                            sha256(candidate.slot + prompt.joined()).substr(0, 8));
  return prompt;
}

std::optional<std::string> Researcher::bars_turn(const Candidate& candidate) const {
  const Prompt& conversation = candidate.exchanges.back().conversation;
  // A reply that was written before the limits were lowered still counts.
  if (conversation.turns.empty() || provider_.holds_reply(conversation)) return std::nullopt;
  if (terms_.allowance.turns == 0 || are_tools_refused_) return "the run went on without tools";
  if (std::optional<std::string> why = terms_.allowance.used_up(candidate)) return why;
  if (!terms_.allows_more()) return "the night came to its end";
  // A server that cuts a prompt in silence would go on doing so.
  if (context_bytes(conversation) > known_room_bytes_ ||
      journalled_bytes(candidate) > kMostJournalledBytes) {
    return "it outgrew the model's context";
  }
  return std::nullopt;
}

Reply Researcher::request(Candidate& candidate, const Prompt& prompt) {
  ++state_.requests;
  const Finally landed([&] { --state_.requests; });
  const bool is_opening = candidate.exchanges.empty() || !candidate.exchanges.back().is_open;
  const bool has_tools = !prompt.tools.empty();
  Seconds took{0};
  // The reply is saved the moment it arrives, whoever has the baton.
  Reply reply = lab_.baton().without([&, folder = pending_folder(lab_.run().folder, candidate.slot),
                                      room_bytes = known_room_bytes_] {
    const JournalRoom room(folder);
    const Stopwatch watch;
    Reply answer = provider_.ask(prompt, lab_.observer().notice);
    took = watch.elapsed();
    if (!counts_as_reply(answer)) return answer;
    candidate.draft.usage += usage_of(answer);
    if (is_opening) {
      candidate.draft.seconds += took.count();
      candidate.exchanges.push_back(exchange_for(prompt, answer));
    }
    if (candidate.exchanges.back().is_open && answer.kind == Kind::complete) {
      add_turn(candidate, answer, room_bytes);
    }
    write_journal(folder, candidate);
    return answer;
  });
  if (reply.kind == Kind::tools_refused && !std::exchange(are_tools_refused_, true)) {
    lab_.observer().notice(fmt::format("Going on without tools: {}", reply.detail));
  }
  if (reply.kind == Kind::rejected) ++rejections_[terms_.whole_replies()];
  if (reply.kind == Kind::complete) {
    state_.has_answered = true;
    rejections_.clear();
    // Tools that are described in the prompt's own text cannot have been dropped.
    do_tools_work_ |= reply.turn && (!reply.turn->calls.empty() || reply.turn->author.empty());
    if (!has_tools && replies_until_tools_ > 0) --replies_until_tools_;
    terms_.on_whole_reply(took);
  }
  return reply;
}

void Researcher::add_turn(Candidate& candidate, const Reply& reply, std::size_t room_bytes) const {
  Prompt& conversation = candidate.exchanges.back().conversation;
  Turn& turn = conversation.turns.emplace_back(reply.turn.value_or(Turn{valid_utf8(reply.text)}));
  if (turn.calls.empty()) return;
  // Settled with the turn, so that a resumed run sends the very same words.
  turn.remark = terms_.allowance.warning(candidate, reply.cost_usd.value_or(0));
  if (context_bytes(conversation) > room_bytes / 5 * 4)
    turn.remark = "Your context is nearly full.";
  if (reply.is_money_short || terms_.is_time_short()) turn.remark = "The run is about to end.";
  if (!turn.remark.empty())
    turn.remark += " Call `submit` now, or as soon as the kernel is correct.";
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
