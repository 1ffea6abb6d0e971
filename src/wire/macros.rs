//! Declarations that become readers and writers.

/// Declares structures of the protocol.
///
/// A field is `name: Type`, then optionally the versions that have it (`[3..]`), its tag if it is a
/// tagged field (`tag 0`), the first version that allows a null (`nullable from 10`; before it, `None`
/// is written as empty), and the value it takes where it is absent (`= -1`).
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty
                $([$versions:expr] $(tag $tag:literal)? $(nullable from $nullable:literal)?)?
                $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {$(
            $(#[$field_meta])*
            pub $field: $type,
        )*}

        impl Default for $name {
            fn default() -> Self {
                Self {$( $field: $crate::wire::message!(@default $type $(, $default)?), )*}
            }
        }

        impl $crate::wire::Wire for $name {
            // Only structures with tagged fields change after they are built.
            #[allow(unused_mut, unused_variables)]
            fn read(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::DecodeError> {
                let mut this = Self {$(
                    $field: if $crate::wire::message!(@in_line reader $(, $versions $(, $tag)?)?) {
                        $crate::wire::Wire::read(reader)?
                    } else {
                        $crate::wire::message!(@default $type $(, $default)?)
                    },
                )*};
                $($($(
                    if reader.version < $nullable && this.$field.is_none() {
                        return Err($crate::wire::DecodeError::Invalid(concat!("null ", stringify!($field))));
                    }
                )?)?)*
                reader.tagged_fields(|tag, reader| {
                    $($($(
                        if tag == $tag && ($versions).contains(&reader.version) {
                            this.$field = $crate::wire::Wire::read(reader)?;
                        }
                    )?)?)*
                    Ok(())
                })?;
                Ok(this)
            }

            fn write(&self, writer: &mut $crate::wire::Writer) {
                $(
                    if $crate::wire::message!(@in_line writer $(, $versions $(, $tag)?)?) {
                        let value = &self.$field;
                        $($(
                            let empty = Some(Default::default());
                            let value = if writer.version < $nullable && value.is_none() { &empty } else { value };
                        )?)?
                        $crate::wire::Wire::write(value, writer);
                    }
                )*
                let tagged = [$($($(
                    writer
                        .tagged($tag, &self.$field, &Self::default().$field)
                        .filter(|_| ($versions).contains(&writer.version)),
                )?)?)*];
                writer.tagged_fields(&tagged);
            }
        }

        // The unused lifetime defers the bounds, so a structure whose fields have no samples compiles.
        #[cfg(test)]
        impl $crate::wire::sample::Sample for $name
        where $(for<'any> $type: $crate::wire::sample::Sample,)*
        {
            fn sample(_random: &mut rand::rngs::SmallRng) -> Self {
                Self {$( $field: $crate::wire::sample::Sample::sample(_random), )*}
            }
        }
    )*};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@in_line $codec:ident) => { true };
    (@in_line $codec:ident, $versions:expr) => { ($versions).contains(&$codec.version) };
    (@in_line $codec:ident, $versions:expr, $tag:literal) => { false };
}

/// Gives a message its name, key and versions, and names its response.
macro_rules! request {
    ($name:literal, key $key:literal, versions $versions:expr, flexible from $flexible:expr,
     $request:ty => $response:ty) => {
        impl $crate::wire::Request for $request {
            const KEY: i16 = $key;
            const NAME: &'static str = $name;
            const VERSIONS: std::ops::RangeInclusive<i16> = $versions;
            const FIRST_FLEXIBLE: i16 = $flexible;
            type Response = $response;
        }
    };
}

/// Declares an enum that is written as one byte, followed by the variant's value if it has one.
macro_rules! wire_enum {
    (
        $(#[$meta:meta])*
        $visibility:vis enum $name:ident {$(
            $(#[$variant_meta:meta])*
            $code:literal => $variant:ident $(($type:ty))?,
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility enum $name {$(
            $(#[$variant_meta])*
            $variant $(($type))?,
        )*}

        impl $crate::wire::Wire for $name {
            fn read(reader: &mut $crate::wire::Reader) -> Result<Self, $crate::wire::DecodeError> {
                match <i8 as $crate::wire::Wire>::read(reader)? {
                    $($code => Ok(Self::$variant $((<$type as $crate::wire::Wire>::read(reader)?))?),)*
                    _ => Err($crate::wire::DecodeError::Invalid(stringify!($name))),
                }
            }

            fn write(&self, writer: &mut $crate::wire::Writer) {
                match self {$(
                    Self::$variant $(($crate::wire::wire_enum!(@bind value $type)))? => {
                        <i8 as $crate::wire::Wire>::write(&$code, writer);
                        $(<$type as $crate::wire::Wire>::write(value, writer);)?
                    }
                )*}
            }
        }
    };
    (@bind $value:ident $type:ty) => { $value };
}

pub(crate) use {message, request, wire_enum};
