__module__: megatron.energon
__class__: CrudeWebdataset
