#include "api/kserve/reflection.h"

#include <google/protobuf/descriptor.pb.h>

#include "base/check.h"
#include "base/text.h"
#include "wire/health.pb.h"
#include "wire/inference.pb.h"
#include "wire/reflection.pb.h"

namespace rateio::api::kserve {
namespace {

using google::protobuf::FileDescriptor;
using google::protobuf::FileDescriptorProto;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

// A pool of its own, since the program's also has what is not served here.
struct Schema {
  Schema() {
    FileDescriptorProto file;
    for (const auto* message :
         {inference::ModelConfig::descriptor(), inference::ModelInferRequest::descriptor(),
          grpc::health::v1::HealthCheckRequest::descriptor(),
          ServerReflectionRequest::descriptor()}) {
      file.Clear();
      message->file()->CopyTo(&file);
      add(file);
    }
    // The older service is the last one's, under another name.
    file.add_dependency(file.name());
    file.set_name("wire/reflection_v1alpha.proto");
    file.set_package("grpc.reflection.v1alpha");
    file.clear_message_type();
    add(file);
  }

  void add(const FileDescriptorProto& file) {
    RATEIO_CHECK(pool.BuildFile(file) != nullptr);
    for (const auto& service : file.service())
      services.push_back(file.package() + "." + service.name());
  }

  google::protobuf::DescriptorPool pool;
  std::vector<std::string> services;
};

void add_with_imports(const FileDescriptor& file, ServerReflectionResponse& response) {
  FileDescriptorProto copy;
  file.CopyTo(&copy);
  file.CopyJsonNameTo(&copy);
  response.mutable_file_descriptor_response()->add_file_descriptor_proto(copy.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) add_with_imports(*file.dependency(i), response);
}

}  // namespace

bool is_reflection(std::string_view target) {
  return target == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
         target == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
}

Result<std::string> reflect(std::string_view message) {
  constexpr size_t kLongestQuestion = 4096;
  constexpr int kNotFoundStatus = 5;
  static const Schema& schema = *new Schema();
  ServerReflectionResponse response;
  ServerReflectionRequest& request = *response.mutable_original_request();
  if (message.size() > kLongestQuestion || !request.ParseFromString(message) ||
      request.message_request_case() == ServerReflectionRequest::MESSAGE_REQUEST_NOT_SET) {
    return fail(Code::kInvalid, "the message is not a ServerReflectionRequest of up to {} bytes",
                kLongestQuestion);
  }
  response.set_valid_host(request.host());
  const std::string& type = request.all_extension_numbers_of_type();
  const FileDescriptor* file =
      request.has_file_by_filename()
          ? schema.pool.FindFileByName(request.file_by_filename())
          : schema.pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    add_with_imports(*file, response);
  } else if (request.has_list_services()) {
    for (const std::string& name : schema.services)
      response.mutable_list_services_response()->add_service()->set_name(name);
  } else if (schema.pool.FindMessageTypeByName(type) != nullptr) {
    // No message has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(type);
  } else {
    response.mutable_error_response()->set_error_code(kNotFoundStatus);
    response.mutable_error_response()->set_error_message(
        "this server has no " +
        quote(request.file_by_filename() + request.file_containing_symbol() + type +
              request.file_containing_extension().containing_type()));
  }
  return response.SerializeAsString();
}

}  // namespace rateio::api::kserve
