// The libraries' templates that most folders would each compile again. They are compiled once,
// where AK_EXTERN is empty.
#ifndef AK_EXTERN
#define AK_EXTERN extern
#endif

#include <nlohmann/json.hpp>
#include <regex>
#include <string>
#include <vector>

AK_EXTERN template class std::basic_string<char>;
AK_EXTERN template class std::vector<std::string>;

AK_EXTERN template std::__detail::_Compiler<std::regex_traits<char>>::_Compiler(
    const char*, const char*, const std::locale&, std::regex::flag_type);
AK_EXTERN template bool std::__detail::__regex_algo_impl(  //
    std::string::const_iterator, std::string::const_iterator, std::smatch&, const std::regex&,
    std::regex_constants::match_flag_type, std::__detail::_RegexExecutorPolicy, bool);

#define AK_SHARE_JSON(Json)                                    \
  AK_EXTERN template class nlohmann::detail::serializer<Json>; \
  AK_EXTERN template class nlohmann::detail::parser<           \
      Json, nlohmann::detail::iterator_input_adapter<std::string::const_iterator>>;
AK_SHARE_JSON(nlohmann::json)
AK_SHARE_JSON(nlohmann::ordered_json)
AK_EXTERN template class nlohmann::basic_json<>;
