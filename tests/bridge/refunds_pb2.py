"""The class that protoc makes of the manual's `refunds.proto`, built with no need for protoc."""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_file = descriptor_pb2.FileDescriptorProto(name="refunds.proto", syntax="proto3")
_message = _file.message_type.add(name="RefundRequest")
_message.field.add(name="order_no", number=1, type=_Field.TYPE_STRING, label=_Field.LABEL_OPTIONAL)
_message.field.add(name="cents", number=2, type=_Field.TYPE_INT64, label=_Field.LABEL_OPTIONAL)

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(_file.SerializeToString())
RefundRequest = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name["RefundRequest"])
